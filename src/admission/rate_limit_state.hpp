#pragma once

#include <cstdint>
#include <optional>

#include "admission/circuit_breaker.hpp"
#include "core/admission_config.hpp"

namespace tsugi::admission {

/// The limit that delays a call.
struct LimitExceeded {
  enum class LimitKind : std::uint8_t { requests, tokens, concurrency };

  LimitKind kind = LimitKind::concurrency;
  /// The time until the bucket has refilled enough. Zero for `concurrency`: a slot may be released at any
  /// time.
  Duration retry_after{};

  bool operator==(const LimitExceeded&) const = default;
};

/// A token bucket with capacity `per_minute`. It stores the used amount, so the rate may change at any time.
class TokenBucket {
 public:
  /// An `amount` above the capacity waits until the bucket is full.
  Duration get_delay(std::int64_t per_minute, std::int64_t amount, MonotonicTime now) const;
  /// Usage may exceed the capacity. A negative `amount` is a refund.
  void consume(std::int64_t per_minute, std::int64_t amount, MonotonicTime now);

 private:
  double get_used(std::int64_t per_minute, MonotonicTime now) const;

  double used_ = 0;
  MonotonicTime updated_at_;
};

/// A change to a `RateLimitState`. Negative amounts are refunds.
struct RateLimitDelta {
  std::int64_t requests = 0;
  Tokens tokens;
  std::int64_t concurrency = 0;
};

/// The rate-limit usage of one model or client key. store/redis/lua/limits.lua implements the same rules.
class RateLimitState {
 public:
  std::optional<LimitExceeded> check_limits(const RateLimitConfig& limits, Tokens tokens,
                                            MonotonicTime now) const;
  void apply(const RateLimitConfig& limits, const RateLimitDelta& delta, MonotonicTime now);

 private:
  TokenBucket requests_;
  TokenBucket tokens_;
  std::int64_t concurrency_ = 0;
};

}  // namespace tsugi::admission
