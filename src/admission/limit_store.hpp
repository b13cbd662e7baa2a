#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "admission/rate_limit_state.hpp"
#include "admission/store.hpp"

namespace tsugi::admission {

/// One call's request for capacity under the limits of a model or client key.
struct RateLimitRequest {
  /// "model:NAME" or "key:NAME".
  std::string scope;
  RateLimitConfig limits;
  Tokens tokens;
  /// Unique within this process.
  std::uint64_t id = 0;
};

/// Rate-limit state shared between nodes. Thread-safe.
class LimitStore {
 public:
  struct StoreAcquireResult {
    bool is_available = false;
    /// If set, nothing was acquired.
    std::optional<LimitExceeded> exceeded_limit;
  };

  virtual ~LimitStore() = default;

  /// Atomically acquires one request, the tokens and a concurrency slot. The slot expires if this process
  /// exits.
  virtual void acquire(RateLimitRequest request, CompletionHandler<StoreAcquireResult> done) = 0;
  /// Releases the concurrency slot of `request`, and applies `correction` to the buckets.
  virtual void release(RateLimitRequest request, RateLimitDelta correction) = 0;
};

}  // namespace tsugi::admission
