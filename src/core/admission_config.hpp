#pragma once

#include "core/units.hpp"

namespace tsugi {

struct CircuitBreakerConfig {
  /// Absent: at least 5, and enough to be improbable at the recent failure rate.
  std::optional<int> consecutive_failures;
  /// Measured over the most recent calls, once there are `min_calls` of them.
  double failure_rate = 0.5;
  int min_calls = 20;
  /// A fixed probe interval, instead of one that starts short and grows. Also the TTL of a cached quota or
  /// authentication error that has no `Retry-After`.
  std::optional<Duration> cooldown;
};

struct HedgingConfig {
  bool enabled = true;
  /// No call is overdue sooner.
  Duration min_delay = std::chrono::seconds{2};
  /// Hedges as a fraction of a model's calls.
  double max_ratio = 0.05;
};

/// Each provider has one retry budget.
struct RetryBudgetConfig {
  /// Retries available without traffic; replenished over `refill_period`.
  int min_retries = 10;
  Duration refill_period = std::chrono::seconds{5};
  /// Retries deposited per request.
  double ratio = 0.1;
};

/// The limits of one model or client key. An absent limit is unlimited.
struct RateLimitConfig {
  std::optional<std::int64_t> requests_per_minute;
  std::optional<Tokens> tokens_per_minute;
  std::optional<std::int64_t> max_concurrent;

  bool has_limit() const { return requests_per_minute || tokens_per_minute || max_concurrent; }
};

/// Applies to the queue of each rate-limited model and client key.
struct QueueConfig {
  int capacity = 1'000;
  Duration max_wait = std::chrono::minutes{1};
  /// Replaces `max_wait`, if shorter, for a request that has a remaining fallback.
  Duration switch_after = std::chrono::seconds{2};
};

/// The settings that govern upstream health.
struct HealthConfig {
  CircuitBreakerConfig breaker;
  RetryBudgetConfig retry_budget;
  HedgingConfig hedging;
};

}  // namespace tsugi
