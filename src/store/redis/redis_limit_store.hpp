#pragma once

#include <map>
#include <set>
#include <string>

#include "admission/limit_store.hpp"
#include "store/redis/redis_connection.hpp"

namespace tsugi::store::redis {

/// Implements `LimitStore` on the store's event loop. See lua/limits.lua.
class RedisLimitStore {
 public:
  using StoreAcquireResult = admission::LimitStore::StoreAcquireResult;

  explicit RedisLimitStore(const RedisAddress& address);

  RedisConnection& get_connection() { return connection_; }
  void acquire(const admission::RateLimitRequest& request,
               admission::CompletionHandler<StoreAcquireResult> done, net::Deadline start_time);
  void release(const admission::RateLimitRequest& request, const admission::RateLimitDelta& correction);
  /// Periodically renews this node's leases and probes for the end of an outage, until the loop stops.
  void schedule_heartbeat();

 private:
  Command make_command(std::string_view operation, const admission::RateLimitRequest& request,
                       const admission::RateLimitDelta& delta) const;
  std::string format_lease_id(std::uint64_t serial) const;
  void update_availability(const Reply& reply);

  RedisConnection connection_;
  std::string node_id_;
  /// The serials of the requests that hold a concurrency slot, by scope.
  std::map<std::string, std::set<std::uint64_t>> leases_;
  /// While true, `acquire` completes without contacting the server.
  bool unavailable_ = false;
  net::DeadlineTimer heartbeat_timer_;
};

}  // namespace tsugi::store::redis
