#include "gateway/compaction/compaction_cache.hpp"

#include <algorithm>

#include <fmt/ranges.h>

#include "core/text.hpp"
#include "gateway/context/record_access.hpp"

namespace tsugi::gateway {
namespace {

using namespace std::chrono_literals;
using admission::RecordStore;

constexpr std::size_t max_index_size = 128;
/// For a model whose context window is unknown.
constexpr std::int64_t default_min_overflow_bytes = 2'048;
/// Bounds the wait of other requests if the lock holder crashes.
constexpr Duration lock_ttl = 2min;

/// The index holds prefix lengths, newest first.
std::vector<std::size_t> parse_prefix_lengths(const RecordStore::Value& index) {
  std::vector<std::size_t> lengths;
  for (const std::string_view number : split(index ? std::string_view{*index} : "", ',')) {
    lengths.push_back(static_cast<std::size_t>(parse_integer(number).value_or(0)));
  }
  return lengths;
}

}  // namespace

const std::string& CompactionCache::get_index_key() {
  if (index_key_.empty()) {
    // Keyed per model, since a history that overflows one model may fit another.
    index_key_ = context_.caller.make_scoped_key(
        "compactions", context_.model.name + to_hex(recovery::compute_opening_digest(context_.request)));
  }
  return index_key_;
}

bool CompactionCache::may_have_entry() {
  const json::Value history = context_.request.get_shallow_root()[context_.request.get_codec().history_key];
  if (!history.at(2)) {
    return false;
  }
  // A text has no more tokens than bytes, so a smaller body never overflowed.
  const std::optional<Tokens> window = context_.model.context_window;
  const std::int64_t min_overflow_bytes =
      window ? (*window - std::min(context_.request.get_max_tokens().value_or(Tokens{}), *window / 2)).count()
             : default_min_overflow_bytes;
  return std::ssize(context_.request.get_body()) >= min_overflow_bytes ||
         context_.gateway.observations.has_compacted(context_.caller, context_.model);
}

net::Task<std::optional<recovery::Compaction>> CompactionCache::load_compaction() {
  std::vector<std::size_t> lengths =
      parse_prefix_lengths((co_await load_records({1, get_index_key()})).front());
  const std::size_t count =
      context_.request.get_shallow_root()[context_.request.get_codec().history_key].size();
  std::erase_if(lengths, [count](std::size_t length) { return length == 0 || length > count; });
  if (lengths.empty()) {
    co_return std::nullopt;
  }
  std::ranges::sort(lengths);
  std::optional<recovery::Compaction> best;
  for (const Value& stored : co_await load_records(co_await make_prefix_keys(std::move(lengths)))) {
    auto compaction = stored ? recovery::decode_compaction(*stored) : std::nullopt;
    // A compaction of a longer history belongs to a branch that the client has abandoned.
    if (compaction && compaction->message_count <= count &&
        (!best || std::pair{compaction->summarized_count, compaction->message_count} >=
                      std::pair{best->summarized_count, best->message_count})) {
      best = std::move(compaction);
    }
  }
  co_return best;
}

net::Task<> CompactionCache::store_compaction(const recovery::Compaction& compaction) {
  context_.gateway.observations.record_compaction(context_.caller, context_.model);
  const std::size_t anchor = compaction.get_prefix_length();
  std::vector<std::string> keys = co_await make_prefix_keys({anchor});
  if (keys.empty()) {
    co_return;
  }
  co_await update(std::move(keys.front()),
                  [&](const Value& /*old*/) { return encode_compaction(compaction); });
  co_await update(get_index_key(), [anchor](const Value& index) {
    std::vector<std::size_t> lengths = parse_prefix_lengths(index);
    std::erase(lengths, anchor);
    lengths.insert(lengths.begin(), anchor);
    lengths.resize(std::min(lengths.size(), max_index_size));
    return fmt::to_string(fmt::join(lengths, ","));
  });
}

net::Task<std::optional<std::string>> CompactionCache::await_summary_or_lock(std::size_t length) {
  const std::vector<std::string> keys = co_await make_prefix_keys({length});
  const std::string lock_key = "summarizing:" + keys.front();
  for (net::PollBackoff backoff; context_.get_elapsed() < context_.get_deadline();) {
    const auto lock =
        co_await swap_record(*context_.gateway.stores.records,
                             {.key = lock_key, .desired = to_string(context_.id), .ttl = lock_ttl});
    lock_key_ = lock && lock->swapped ? lock_key : "";
    // Read after locking, since the previous holder stores its summary before it unlocks.
    const Value stored = (co_await load_records(keys)).front();
    if (const auto compaction = stored ? recovery::decode_compaction(*stored) : std::nullopt;
        compaction && compaction->summarized_count == length) {
      co_return compaction->summary;
    }
    if (!lock || lock->swapped || !co_await backoff.sleep(*context_.cancellation)) {
      break;
    }
  }
  co_return std::nullopt;
}

net::Task<> CompactionCache::release_lock() {
  if (!lock_key_.empty()) {
    co_await swap_record(
        *context_.gateway.stores.records,
        {.key = std::exchange(lock_key_, {}), .expected = to_string(context_.id), .ttl = lock_ttl});
  }
}

net::Task<std::vector<std::string>> CompactionCache::make_prefix_keys(std::vector<std::size_t> lengths) {
  std::vector<std::string> keys;
  co_await context_.run_cpu_task([&] {
    const dialect::Conversation& conversation = context_.request.get_conversation();
    // A body that is malformed below the top level has no messages to hash.
    if (lengths.back() <= conversation.messages.size()) {
      for (const Digest& digest : recovery::compute_prefix_digests(conversation, lengths)) {
        keys.push_back(context_.caller.make_scoped_key("compaction", context_.model.name + to_hex(digest)));
      }
    }
  });
  co_return keys;
}

net::Task<std::vector<CompactionCache::Value>> CompactionCache::load_records(std::vector<std::string> keys) {
  return get_records(*context_.gateway.stores.records, std::move(keys));
}

net::Task<> CompactionCache::update(std::string key, std::function<std::string(const Value&)> change) {
  return update_record(*context_.gateway.stores.records, std::move(key),
                       context_.gateway.settings->policy.summary_ttl, std::move(change));
}

}  // namespace tsugi::gateway
