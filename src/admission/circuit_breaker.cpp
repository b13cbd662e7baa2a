#include "admission/circuit_breaker.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tsugi::admission {
namespace {

using namespace std::chrono_literals;

constexpr double weight_decay = 31.0 / 32;
constexpr int max_counted_calls = 64;
constexpr int min_failure_run = 5;
/// A run opens the breaker if the failure rate before it would produce it this rarely.
constexpr double run_significance = 1e-4;
/// A deployment that fails only some calls must pass several probes, since one proves little.
constexpr int partial_outage_probes = 5;
constexpr Duration first_probe_interval = 2s;
constexpr Duration max_probe_interval = 4s;
/// For requests that have no alternative.
constexpr Duration min_call_interval = 1s;
constexpr Duration slow_start_period = 5s;

constexpr Duration overdue_memory = 3s;

}  // namespace

bool CircuitBreaker::is_mostly_healthy() const {
  return !is_degraded() && call_count_ >= 20 && get_failure_rate() < 0.5;
}

double CircuitBreaker::get_traffic_share(const CircuitBreakerConfig& config, MonotonicTime now) const {
  if (is_degraded()) {
    return get_probe_delay(config, true, now) == Duration{} ? 1 : 0;
  }
  if (changed_at_ > now - slow_start_period) {
    return 0.2 + (0.8 * (now - changed_at_) / slow_start_period);
  }
  // Moving a session loses its prompt cache, so occasional failures move none.
  return call_count_ < 10 ? 1 : std::clamp(1 - (2 * (get_failure_rate() - 0.15)), 0.2, 1.0);
}

CircuitBreaker CircuitBreaker::make_child() const {
  CircuitBreaker child;
  if (!is_degraded()) {
    child.call_weight_ = call_weight_;
    // A run in progress is not part of the baseline that the child judges its own run by.
    child.failure_weight_ = consecutive_failures_ > 0 ? baseline_rate_ * call_weight_ : failure_weight_;
    child.call_count_ = call_count_;
    child.recent_successes_ = recent_successes_;
    child.counted_at_ = counted_at_;
  }
  return child;
}

Duration CircuitBreaker::get_probe_delay(const CircuitBreakerConfig& config, bool has_alternative,
                                         MonotonicTime now) const {
  const Duration backoff = std::min(first_probe_interval * (1 + failed_probes_), max_probe_interval);
  const Duration interval = config.cooldown.value_or(has_alternative ? backoff : min_call_interval);
  return probe_credit_ > 0 ? Duration{} : std::max(last_probe_ + interval - now, Duration{});
}

void CircuitBreaker::start_probe(MonotonicTime now) {
  // A hung probe delays the next one by the probe interval, not by its full timeout.
  state_ = BreakerState::half_open;
  last_probe_ = now;
  probe_credit_ = std::max(probe_credit_ - 1, 0);
}

double CircuitBreaker::get_admission_ratio() const {
  // Twice the success rate, so that the admitted load can grow again.
  return std::min(2 * (1 - get_failure_rate()), 1.0);
}

bool CircuitBreaker::pass_throttle() {
  throttle_credit_ += get_admission_ratio();
  const bool passes = throttle_credit_ >= 1;
  throttle_credit_ -= passes ? 1 : 0;
  return passes;
}

void CircuitBreaker::record_success(bool is_probe, MonotonicTime now) {
  record_result(false);
  decay_recent_counts(now);
  ++recent_successes_;
  if (!is_degraded() || !is_probe) {
    return;
  }
  if (++consecutive_successes_ < required_successes_) {
    probe_credit_ += 2;
    return;
  }
  // Keeps a moderate failure rate, so that a deployment that still fails often is next judged by its rate.
  constexpr int probation_calls = 10;
  const double rate = std::min(get_failure_rate(), 0.3);
  *this = {};
  changed_at_ = now;
  call_weight_ = call_count_ = probation_calls;
  failure_weight_ = rate * probation_calls;
}

void CircuitBreaker::record_failure(const CircuitBreakerConfig& config, bool is_probe, MonotonicTime now) {
  record_result(true);
  last_failure_ = now;
  if (!is_degraded() && (is_run_significant(config) || is_rate_significant(config))) {
    open(is_run_significant(config) ? 1 : partial_outage_probes, now);
  } else if (is_degraded() && is_probe) {
    state_ = BreakerState::open;
    failed_probes_ = std::min(failed_probes_ + 1, max_counted_calls);
    probe_credit_ = consecutive_successes_ = 0;
    last_probe_ = config.cooldown ? now : last_probe_;
  }
}

void CircuitBreaker::record_overdue(const CircuitBreakerConfig& config, MonotonicTime now) {
  decay_recent_counts(now);
  ++recent_overdue_;
  if (!is_degraded() && recent_overdue_ >= config.min_calls &&
      recent_overdue_ >= config.failure_rate * (recent_overdue_ + recent_successes_)) {
    open(partial_outage_probes, now);
  }
}

void CircuitBreaker::decay_recent_counts(MonotonicTime now) {
  if (now > counted_at_) {
    const double decay = std::exp((std::exchange(counted_at_, now) - now) / (overdue_memory * 1.0));
    recent_successes_ *= decay;
    recent_overdue_ *= decay;
  }
}

void CircuitBreaker::open(int required_successes, MonotonicTime now) {
  state_ = BreakerState::open;
  changed_at_ = last_probe_ = now;
  required_successes_ = required_successes;
}

void CircuitBreaker::abandon_probe() {
  if (state_ == BreakerState::half_open) {
    state_ = BreakerState::open;
    probe_credit_ = 1;
  }
}

void CircuitBreaker::record_result(bool is_failure) {
  baseline_rate_ = consecutive_failures_ == 0 ? get_failure_rate() : baseline_rate_;
  consecutive_failures_ = is_failure ? consecutive_failures_ + 1 : 0;
  call_weight_ = (call_weight_ * weight_decay) + 1;
  failure_weight_ = (failure_weight_ * weight_decay) + (is_failure ? 1 : 0);
  call_count_ = std::min(call_count_ + 1, max_counted_calls);
}

bool CircuitBreaker::is_run_significant(const CircuitBreakerConfig& config) const {
  if (config.consecutive_failures) {
    return consecutive_failures_ >= *config.consecutive_failures;
  }
  return consecutive_failures_ >= min_failure_run &&
         std::pow(baseline_rate_, consecutive_failures_) < run_significance;
}

/// The rate must reach `failure_rate`, and be two standard errors above half of it.
bool CircuitBreaker::is_rate_significant(const CircuitBreakerConfig& config) const {
  const double tolerated_rate = config.failure_rate / 2;
  const double standard_error = std::sqrt(tolerated_rate * (1 - tolerated_rate) / call_weight_);
  return call_count_ >= config.min_calls &&
         get_failure_rate() >=
             std::max(config.failure_rate, std::min(tolerated_rate + (2 * standard_error), 0.99));
}

}  // namespace tsugi::admission
