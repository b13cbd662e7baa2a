#include "store/redis/redis_record_store.hpp"

#include <fmt/format.h>

namespace tsugi::store::redis {
namespace {

using Value = admission::RecordStore::Value;

std::string make_record_key(std::string_view key) {
  return fmt::format("{}record:{}", key_prefix, key);
}

Value extract_value(Reply& reply) {
  return reply.kind == Reply::Kind::text ? Value{std::move(reply.text)} : std::nullopt;
}

}  // namespace

void RedisRecordStore::swap(Store::CasRequest request,
                            admission::CompletionHandler<std::optional<Store::CasResult>> done,
                            net::Deadline start_time) {
  const auto completion = make_timed_completion(std::move(done), start_time);
  const bool has_expected = request.expected.has_value();
  const bool has_desired = request.desired && request.ttl > Duration{};
  Command command{"EVAL", get_lua_source("swap.lua"), "1", make_record_key(request.key)};
  command.add(has_expected, std::move(request.expected).value_or(""), has_desired,
              std::move(request.desired).value_or(""), request.ttl.count());
  connection_.send(command, [completion](Reply reply) {
    if (reply.items.empty()) {
      completion->complete_with_fallback();
      return;
    }
    const bool swapped = reply[0].to_integer() == 1;
    completion->complete(Store::CasResult{
        .swapped = swapped, .current = swapped ? std::nullopt : extract_value(reply.items.back())});
  });
}

void RedisRecordStore::get(const std::vector<std::string>& keys,
                           admission::CompletionHandler<std::optional<std::vector<Value>>> done,
                           net::Deadline start_time) {
  const auto completion = make_timed_completion(std::move(done), start_time);
  const auto values = std::make_shared<std::vector<Value>>();
  if (keys.empty()) {
    completion->complete(*values);
  }
  // MGET would report a key of the wrong type as missing.
  for (const std::string& key : keys) {
    connection_.send({"GET", make_record_key(key)}, [completion, values, count = keys.size()](Reply reply) {
      if (reply.is_failure()) {
        completion->complete_with_fallback();
      }
      values->push_back(extract_value(reply));
      if (values->size() == count) {
        completion->complete(std::move(*values));
      }
    });
  }
}

void RedisRecordStore::purge(admission::CompletionHandler<std::optional<std::size_t>> done,
                             net::Deadline start_time) {
  purge_from("0", 0, make_timed_completion(std::move(done), start_time));
}

void RedisRecordStore::purge_from(
    const std::string& cursor, std::size_t deleted_count,
    const std::shared_ptr<TimedCompletion<std::optional<std::size_t>>>& completion) {
  connection_.send({"EVAL", get_lua_source("purge.lua"), "0", cursor, make_record_key("*")},
                   [this, deleted_count, completion](const Reply& reply) {
                     const std::size_t total =
                         deleted_count + static_cast<std::size_t>(reply[1].to_integer());
                     if (reply.items.empty()) {
                       completion->complete_with_fallback();
                     } else if (reply[0].text == "0") {
                       completion->complete(total);
                     } else {
                       purge_from(reply[0].text, total, completion);
                     }
                   });
}

}  // namespace tsugi::store::redis
