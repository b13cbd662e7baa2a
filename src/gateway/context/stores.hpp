#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "admission/rate_limit_state.hpp"
#include "admission/store.hpp"
#include "config/settings.hpp"
#include "net/cross_thread_event.hpp"

namespace tsugi::gateway {

class RateLimiter;

/// The state that outlives a request: in the embedded file, or in Redis.
struct Stores {
  std::shared_ptr<admission::SpendStore> spend;
  std::shared_ptr<admission::RecordStore> records;
  std::shared_ptr<RateLimiter> limiter;
};

/// A CLI command reads and writes state concurrently with a running gateway, and admits no call.
enum class StoreUser : std::uint8_t { gateway, command };

/// Returns true if any daily limit is configured.
bool has_spend_limit(const config::Settings& settings);

/// Throws `store::StoreError`. An unreachable Redis is not an error here: calls fail closed.
Stores open_stores(const config::Settings& settings, StoreUser user);

inline admission::MonotonicTime get_monotonic_time() {
  return std::chrono::floor<Duration>(net::Clock::now());
}

/// Awaits a store operation. `start` receives the `CompletionHandler` to pass to the store.
template <class Result, class Start>
net::Task<Result> await_store_result(Start start) {
  std::optional<Result> result;
  net::CrossThreadEvent completed;
  start([&result, complete = completed.make_completion()](Result value) {
    result = std::move(value);
    complete();
  });
  // A store operation always completes within its timeout, so the wait is not cancellable.
  if (!completed.is_set()) {
    co_await completed.join();
  }
  co_return std::move(*result);
}

}  // namespace tsugi::gateway
