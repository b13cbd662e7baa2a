#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "admission/retry_budget.hpp"
#include "core/admission_rejection.hpp"
#include "core/attempt_record.hpp"

namespace tsugi::admission {

/// A model's deployment, a call kind and an API key. Each has its own circuit breaker and cached error.
struct HealthKey {
  std::string model;
  /// Empty unless the model is a pool.
  std::string deployment;
  CallKind kind = CallKind::generation;
  std::uint64_t key_hash = 0;
  /// Selects the retry budget.
  std::uint64_t provider_hash = 0;

  auto operator<=>(const HealthKey&) const = default;
};

/// The circuit breakers, cached errors, and retry and hedge budgets of this process. A caller's failures
/// count only against that caller until another caller's confirm them. Thread-safe.
class UpstreamHealthTracker {
 public:
  struct HealthQuery {
    const HealthKey& key;
    const HealthConfig& config;
    MonotonicTime now;
    std::uint64_t caller = 0;
    /// A retry on a model that has just failed or delayed this request.
    bool is_retry = false;
    bool is_first_call = false;
    /// The request has waited for a breaker or for the retry budget.
    bool has_waited = false;
    /// The request could use another key, deployment or model.
    bool has_alternative = true;
  };

  struct HealthDecision {
    std::optional<AdmissionRejection> rejection;
    /// The call goes to a degraded deployment.
    bool is_probe = false;
  };

  struct CallReport {
    /// Absent if the call was inconclusive about the provider's health.
    std::optional<Failure> failure;
    bool is_probe = false;
    /// This request has already recorded a failure for this key.
    bool is_repeat = false;
    /// The error to cache for later requests. It contains no text from the provider.
    int client_status = 0;
    std::string code;
    std::string message;
  };

  /// A key's health, as one caller sees it.
  struct HealthStatus {
    bool is_degraded = false;
    bool is_mostly_healthy = false;
    int failed_probes = 0;
    MonotonicTime last_failure;
    /// The fraction of its normal traffic that it should get in a pool.
    double traffic_share = 1;
  };

  struct HealthSnapshot {
    std::string model;
    BreakerState breaker = BreakerState::closed;
    /// The class of the cached error, unless it has expired.
    std::optional<FailureClass> cached_error;
  };

  /// Like `admit`, but consumes nothing; for a queued request.
  std::optional<AdmissionRejection> peek(const HealthQuery& query);
  /// Each admitted call must be passed to `report`.
  HealthDecision admit(const HealthQuery& query);
  /// Returns the new state of the breaker that applies to the caller, if it opened or closed.
  std::optional<BreakerState> report(const HealthQuery& query, const CallReport& report);
  /// Counts a call towards the share that is overdue. Returns the new state, as `report` does.
  std::optional<BreakerState> report_overdue(const HealthQuery& query);
  /// Rejects every caller's calls for `delay`, since response headers report an exhausted rate limit.
  void report_exhausted_limit(const HealthQuery& query, Duration delay);
  /// `headroom` is the fraction of a rate limit that remains.
  void report_headroom(const HealthQuery& query, double headroom);
  HealthStatus get_status(const HealthQuery& query);
  bool try_acquire_hedge(const HealthQuery& query);
  void refund_hedge(const HealthQuery& query);
  std::vector<HealthSnapshot> get_snapshots(MonotonicTime now) const;

 private:
  struct Health {
    CircuitBreaker breaker;
    AdmissionRejection cached_error;
    MonotonicTime error_expiry;
    MonotonicTime last_success;
  };

  /// Exists only for a caller with recent failures.
  struct CallerHealth : Health {
    /// Includes retries and rate limits.
    int failures_since_success = 0;
  };

  struct HealthEntry : Health {
    std::unordered_map<std::uint64_t, CallerHealth> callers;
    /// The last callers to report a provider failure, an overdue call and a `Retry-After` delay.
    std::optional<std::uint64_t> last_failed_caller;
    std::optional<std::uint64_t> last_overdue_caller;
    std::optional<std::uint64_t> last_delayed_caller;
    std::uint64_t last_successful_caller = 0;
    /// Retries that successful calls deposit. Consecutive failures reset it.
    RetryBudget success_credit;
    int consecutive_failures = 0;
    /// Until then, `overloaded` is attributed to the retry backlog and not counted by the breaker.
    MonotonicTime backlog_deadline;
    /// Until then, the backlog is known to reach the provider's capacity, so its rate is held instead of
    /// doubled.
    MonotonicTime saturation_expiry;
    double headroom = 1;
    MonotonicTime headroom_expiry;

    CallerHealth* find_caller(std::uint64_t caller);
    CallerHealth& get_or_add_caller(std::uint64_t caller);
    /// The caller's own breaker if it is degraded, or if the shared one is not; otherwise the shared one.
    CircuitBreaker& get_breaker(std::uint64_t caller);
  };

  // These require `mutex_` to be locked.
  HealthEntry& get_entry(const HealthQuery& query);
  std::optional<AdmissionRejection> find_rejection(const HealthQuery& query, HealthEntry& entry);
  static bool has_success_credit(const HealthQuery& query, HealthEntry& entry);
  static void record_success(const HealthQuery& query, const CallReport& report, HealthEntry& entry);
  static void record_failure(const HealthQuery& query, const CallReport& report, HealthEntry& entry);

  mutable std::mutex mutex_;
  std::map<HealthKey, HealthEntry> entries_;
  std::unordered_map<std::uint64_t, FairRetryBudget> retry_budgets_;
  std::unordered_map<std::string, HedgeBudget> hedge_budgets_;
};

/// Whether `kind` indicates a provider failure, as opposed to a request or account error.
bool is_provider_failure(FailureClass kind);

}  // namespace tsugi::admission
