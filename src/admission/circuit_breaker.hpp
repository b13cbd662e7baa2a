#pragma once

#include <chrono>
#include <cstdint>

#include "core/admission_config.hpp"
#include "core/enum_names.hpp"

namespace tsugi::admission {

/// Real or simulated time: this library never reads a clock.
using MonotonicTime = std::chrono::time_point<std::chrono::steady_clock, Duration>;

enum class BreakerState : std::uint8_t { closed, open, half_open };

constexpr auto get_names(BreakerState /*tag*/) {
  return make_names("closed", "open", "probing");
}

/// Outlier detection for one deployment and key. While it is not closed, the deployment is degraded: calls
/// that have an alternative are admitted only as probes, and the others in proportion to the success rate.
class CircuitBreaker {
 public:
  BreakerState get_state() const { return state_; }
  bool is_degraded() const { return state_ != BreakerState::closed; }
  MonotonicTime get_change_time() const { return changed_at_; }
  MonotonicTime get_last_failure_time() const { return last_failure_; }
  int get_failed_probe_count() const { return failed_probes_; }
  /// Weighted towards recent calls; 0 with no calls.
  double get_failure_rate() const { return call_weight_ > 0 ? failure_weight_ / call_weight_ : 0; }
  /// Enough calls have succeeded recently that the next failure is probably an isolated one.
  bool is_mostly_healthy() const;
  /// The fraction of its normal traffic that the deployment should get in a pool.
  double get_traffic_share(const CircuitBreakerConfig& config, MonotonicTime now) const;
  /// Returns a closed breaker with the same failure rate.
  CircuitBreaker make_child() const;

  // These apply while it is degraded.
  Duration get_probe_delay(const CircuitBreakerConfig& config, bool has_alternative, MonotonicTime now) const;
  void start_probe(MonotonicTime now);
  /// The fraction of new requests with no alternative that is admitted.
  double get_admission_ratio() const;
  /// Returns true for that fraction of its calls.
  bool pass_throttle();

  /// `is_probe`: the call was admitted while a breaker was degraded.
  void record_success(bool is_probe, MonotonicTime now);
  void record_failure(const CircuitBreakerConfig& config, bool is_probe, MonotonicTime now);
  /// Opens it if the share of recent calls that are overdue reaches the failure rate.
  void record_overdue(const CircuitBreakerConfig& config, MonotonicTime now);
  /// `required_successes` probes in a row will close it.
  void open(int required_successes, MonotonicTime now);
  /// The probe was inconclusive, so the next call becomes the probe.
  void abandon_probe();

 private:
  void record_result(bool is_failure);
  void decay_recent_counts(MonotonicTime now);

  bool is_run_significant(const CircuitBreakerConfig& config) const;
  bool is_rate_significant(const CircuitBreakerConfig& config) const;

  BreakerState state_ = BreakerState::closed;
  /// When it last opened or closed.
  MonotonicTime changed_at_ = MonotonicTime::min();
  /// Exponentially decayed counts.
  double call_weight_ = 0;
  double failure_weight_ = 0;
  int call_count_ = 0;
  int consecutive_failures_ = 0;
  /// The failure rate before those.
  double baseline_rate_ = 0;
  /// Counts that decay with time, for the share of overdue calls.
  double recent_successes_ = 0;
  double recent_overdue_ = 0;
  MonotonicTime counted_at_;
  MonotonicTime last_failure_ = MonotonicTime::min();

  MonotonicTime last_probe_;
  int failed_probes_ = 0;
  /// Probes that may start at once.
  int probe_credit_ = 0;
  int required_successes_ = 0;
  int consecutive_successes_ = 0;
  double throttle_credit_ = 0;
};

}  // namespace tsugi::admission
