#include "store/redis/redis_limit_store.hpp"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include "store/redis/node.hpp"
#include "store/redis/timed_completion.hpp"

namespace tsugi::store::redis {
namespace {

using admission::LimitExceeded;
using admission::RateLimitRequest;

constexpr Duration limit_heartbeat_interval = std::chrono::seconds{1};
constexpr Duration limit_lease_ttl = std::chrono::seconds{5};

Command make_script_command(std::string_view operation, std::string_view scope) {
  return Command{"EVAL",
                 get_lua_source("limits.lua"),
                 "2",
                 fmt::format("{}buckets:{}", key_prefix, scope),
                 fmt::format("{}places:{}", key_prefix, scope),
                 operation}
      .add(limit_lease_ttl.count());
}

std::optional<LimitExceeded> parse_limit_exceeded(const Reply& reply) {
  using enum LimitExceeded::LimitKind;
  const std::string& limit_name = reply[0].text;
  if (limit_name.empty()) {
    return std::nullopt;
  }
  const LimitExceeded::LimitKind bucket = limit_name == "requests" ? requests : tokens;
  return LimitExceeded{.kind = limit_name == "places" ? concurrency : bucket,
                       .retry_after = Duration{reply[1].to_integer()}};
}

}  // namespace

RedisLimitStore::RedisLimitStore(const RedisAddress& address)
    : connection_(address, [] {}), node_id_(generate_node_id()) {}

void RedisLimitStore::acquire(const RateLimitRequest& request,
                              admission::CompletionHandler<StoreAcquireResult> done,
                              net::Deadline start_time) {
  if (unavailable_) {
    done({});
    return;
  }
  const auto completion = make_timed_completion(std::move(done), start_time);
  connection_.send(make_command("take", request, {.requests = 1, .tokens = request.tokens}),
                   [this, completion, request](const Reply& reply) {
                     update_availability(reply);
                     const StoreAcquireResult result{.is_available = !reply.is_failure(),
                                                     .exceeded_limit = parse_limit_exceeded(reply)};
                     // A slot granted after the deadline is never renewed, so its lease expires.
                     if (completion->is_pending() && result.is_available && !result.exceeded_limit &&
                         request.limits.max_concurrent) {
                       leases_[request.scope].insert(request.id);
                     }
                     completion->complete(result);
                   });
}

void RedisLimitStore::release(const RateLimitRequest& request, const admission::RateLimitDelta& correction) {
  if (const auto it = leases_.find(request.scope); it != leases_.end()) {
    it->second.erase(request.id);
    if (it->second.empty()) {
      leases_.erase(it);
    }
  }
  connection_.send(make_command("release", request, correction),
                   [this](const Reply& reply) { update_availability(reply); });
}

void RedisLimitStore::schedule_heartbeat() {
  const auto on_reply = [this](const Reply& reply) { update_availability(reply); };
  for (const auto& [scope, serials] : leases_) {
    Command renewal = make_script_command("renew", scope);
    for (const std::uint64_t serial : serials) {
      renewal.add(format_lease_id(serial));
    }
    connection_.send(renewal, on_reply);
  }
  if (unavailable_) {
    connection_.send(make_script_command("renew", ""), on_reply);
  }
  heartbeat_timer_.set(net::Clock::now() + limit_heartbeat_interval, [this] { schedule_heartbeat(); });
}

Command RedisLimitStore::make_command(std::string_view operation, const RateLimitRequest& request,
                                      const admission::RateLimitDelta& delta) const {
  const RateLimitConfig& limits = request.limits;
  return make_script_command(operation, request.scope)
      .add(format_lease_id(request.id), limits.max_concurrent.value_or(0),
           limits.requests_per_minute.value_or(0), delta.requests,
           limits.tokens_per_minute.value_or(Tokens{}).count(), delta.tokens.count());
}

std::string RedisLimitStore::format_lease_id(std::uint64_t serial) const {
  return fmt::format("{}:{}", node_id_, serial);
}

void RedisLimitStore::update_availability(const Reply& reply) {
  if (std::exchange(unavailable_, reply.is_failure()) == reply.is_failure() || connection_.is_closed()) {
    return;
  }
  if (unavailable_) {
    spdlog::warn("rate limits use node-local counters because Redis is unavailable: {}", reply.text);
  } else {
    spdlog::info("limits are shared through Redis again");
  }
}

}  // namespace tsugi::store::redis
