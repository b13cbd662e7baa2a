#include "gateway/admission/input_counts.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "gateway/admission/spend_accounts.hpp"
#include "gateway/context/record_access.hpp"

namespace tsugi::gateway {
namespace {

using admission::RecordStore;
using recovery::InputBound;

constexpr Duration prefix_count_ttl = std::chrono::hours{48};
/// OpenAI's retention period for responses.
constexpr Duration response_count_ttl = std::chrono::days{30};
/// A bound below this fraction of a limit leaves enough of the limit available.
constexpr std::int64_t near_limit_divisor = 20;
/// A smaller body's bound is within a few chunks of any count.
constexpr std::size_t min_counted_body_size = 16'384;

std::string make_prefix_key(const RequestContext& context, const ModelSpec& model,
                            std::string_view prefix_name) {
  return context.caller.make_scoped_key("input count", model.name + '\n' + std::string(prefix_name));
}

std::string make_response_key(const RequestContext& context, std::string_view response_id) {
  return context.caller.make_scoped_key("response count", response_id);
}

bool is_input_near_limit(const RequestContext& context, const ModelSpec& model, Tokens tokens) {
  return model.price && is_near_limit(context, compute_cost(*model.price, {.cache_write_1h = tokens}));
}

bool is_prefix_count_useful(const RequestContext& context, const dialect::Request& request,
                            const ModelSpec& model) {
  const bool has_file = request.get_part_counts().files > 0;
  const Tokens size{std::ssize(request.get_body())};
  return (has_file || request.get_body().size() >= min_counted_body_size) &&
         !request.get_features().hidden_input &&
         is_input_near_limit(context, model,
                             has_file ? model.context_window.value_or(max_token_count) : size);
}

bool is_response_count_useful(const RequestContext& context, const ModelSpec& model,
                              const dialect::Reply& reply) {
  return context.request.get_codec().stores_replies && !context.needs_translation(model) &&
         !reply.id.empty() && !context.request.get_shallow_root()["store"].is_false() &&
         is_input_near_limit(context, model, model.context_window.value_or(max_token_count));
}

}  // namespace

bool is_near_limit(const RequestContext& context, Money amount) {
  const std::optional<Money> limit = get_lowest_limit(*context.gateway.settings, context.caller);
  return limit && amount > *limit / near_limit_divisor;
}

net::Task<InputBound> load_input_bound(const RequestContext& context, const dialect::Request& request,
                                       const ModelSpec& model) {
  RecordStore& records = *context.gateway.stores.records;
  InputBound bound;
  co_await run_cpu_task_for(request, [&] { bound = recovery::compute_parsed_input_bound(request, model); });
  const auto find_reply = request.get_codec().find_continued_reply;
  if (const json::Value reply_id =
          find_reply != nullptr ? find_reply(request.get_shallow_root()) : json::Value{}) {
    std::vector<std::string> keys{make_response_key(context, reply_id.get_escaped().bytes)};
    const auto stored = co_await get_records(records, std::move(keys));
    if (const auto tokens = parse_integer(stored.front().value_or(""))) {
      bound.stored_tokens = Tokens{*tokens};
      bound.tokens += bound.stored_tokens;
      bound.has_hidden_input = false;
    }
  } else if (is_prefix_count_useful(context, request, model)) {
    recovery::InputFingerprint fingerprint;
    co_await run_cpu_task_for(request, [&] { fingerprint = recovery::compute_input_fingerprint(request); });
    std::vector<std::string> keys;
    for (const std::string& prefix_name : recovery::get_prefix_keys(fingerprint)) {
      keys.push_back(make_prefix_key(context, model, prefix_name));
    }
    const auto stored = co_await get_records(records, std::move(keys));
    co_await run_cpu_task_for(request, [&] {
      for (const RecordStore::Value& value : stored) {
        const auto count = recovery::decode_prefix_count(value.value_or(""));
        const InputBound counted =
            count ? recovery::compute_counted_input_bound(request, model, fingerprint, *count) : bound;
        bound = std::pair{counted.has_file, counted.tokens} < std::pair{bound.has_file, bound.tokens}
                    ? counted
                    : bound;
      }
    });
  }
  co_return bound;
}

bool has_useful_count(const RequestContext& context, const dialect::Request& request, const ModelSpec& model,
                      const dialect::Reply& reply) {
  return context.kind == CallKind::generation &&
         (is_prefix_count_useful(context, request, model) || is_response_count_useful(context, model, reply));
}

net::Task<> store_input_counts(const RequestContext& context, const dialect::Request& request,
                               const ModelSpec& model, const dialect::Reply& reply) {
  RecordStore& records = *context.gateway.stores.records;
  const Usage& usage = *reply.usage;
  if (is_response_count_useful(context, model, reply)) {
    co_await update_record(records, make_response_key(context, reply.id), response_count_ttl,
                           [&](const RecordStore::Value& /*current*/) {
                             return std::to_string((usage.get_total_input() + usage.output).count());
                           });
  }
  if (is_prefix_count_useful(context, request, model)) {
    recovery::PrefixCount count{.tokens = usage.get_total_input(),
                                .used_cache = usage.get_total_input() > usage.input};
    co_await run_cpu_task_for(request,
                              [&] { count.fingerprint = recovery::compute_input_fingerprint(request); });
    co_await update_record(
        records, make_prefix_key(context, model, recovery::get_prefix_keys(count.fingerprint).front()),
        prefix_count_ttl, [&](const RecordStore::Value& /*current*/) { return encode_prefix_count(count); });
  }
}

}  // namespace tsugi::gateway
