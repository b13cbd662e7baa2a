#include "admission/request_health_state.hpp"

#include <algorithm>
#include <utility>

#include "admission/rate_headers.hpp"

namespace tsugi::admission {
namespace {

bool is_breaker_rejection(const std::optional<AdmissionRejection>& rejection) {
  return rejection && rejection->cause == AdmissionRejection::Cause::breaker_open;
}

}  // namespace

RequestHealthState::Call RequestHealthState::make_call(HealthKey key, std::optional<Repair> repair,
                                                       bool has_waited) const {
  const bool is_retry =
      has_waited || ((repair == Repair::wait || repair == Repair::resume) && has_failed(key));
  return {.key = std::move(key),
          .is_retry = is_retry,
          .has_waited = has_waited,
          .delay_scale = repair == Repair::hedge ? 1.5 : 1};
}

std::optional<AdmissionRejection> RequestHealthState::peek(
    const Call& call, MonotonicTime now, const std::function<bool()>& has_alternative) const {
  UpstreamHealthTracker::HealthQuery query = make_query(call, now);
  std::optional<AdmissionRejection> rejection = tracker_.peek(query);
  if (is_breaker_rejection(rejection) && query.has_alternative && !has_alternative()) {
    query.has_alternative = false;
    rejection = tracker_.peek(query);
  }
  return rejection;
}

std::optional<Duration> RequestHealthState::get_poll_delay(const Call& call, MonotonicTime now,
                                                           const std::function<double()>& jitter) const {
  constexpr Duration max_poll_interval{150};
  const std::optional<AdmissionRejection> rejection = tracker_.peek(make_query(call, now));
  if (!rejection || rejection->retry_after > Duration{}) {
    return std::nullopt;
  }
  return std::chrono::ceil<Duration>(max_poll_interval * (0.2 + (0.8 * jitter())));
}

std::optional<AdmissionRejection> RequestHealthState::admit(Call& call, MonotonicTime now,
                                                            const std::function<bool()>& has_alternative) {
  UpstreamHealthTracker::HealthQuery query = make_query(call, now);
  query.is_first_call = std::exchange(is_first_call_, false);
  UpstreamHealthTracker::HealthDecision decision = tracker_.admit(query);
  if (is_breaker_rejection(decision.rejection) && query.has_alternative && !has_alternative()) {
    query.is_first_call = query.has_alternative = false;
    decision = tracker_.admit(query);
  }
  call.is_probe = decision.is_probe;
  if (call.is_probe) {
    // If every probe were hedged equally early, a deployment that has become slower for good could never show
    // it.
    call.delay_scale *= std::min(1 + (tracker_.get_status(query).failed_probes / 2.0), 8.0);
  }
  return std::move(decision.rejection);
}

std::optional<BreakerState> RequestHealthState::report(Call& call, UpstreamHealthTracker::CallReport report,
                                                       MonotonicTime now) {
  report.is_probe = std::exchange(call.is_probe, false);
  report.is_repeat = has_failed(call.key);
  if (!report.is_repeat && report.failure &&
      (is_provider_failure(report.failure->kind) || report.failure->kind == FailureClass::rate_limited)) {
    failed_keys_.push_back(call.key);
  }
  return tracker_.report(make_query(call, now), report);
}

std::optional<RequestHealthState::Overdue> RequestHealthState::check_overdue(
    Call& call, const CallMonitor& monitor, MonotonicTime now,
    const std::function<void(BreakerState)>& on_change) {
  if (monitor.get_silence(now) < config_.hedging.min_delay) {
    return std::nullopt;
  }
  const UpstreamHealthTracker::HealthStatus status = get_status(call, now);
  const auto overdue = monitor.check(config_.hedging, call.delay_scale, status.is_degraded, now);
  if (!overdue) {
    return std::nullopt;
  }
  std::optional<BreakerState> state;
  if (!std::exchange(call.was_overdue, true)) {
    state = tracker_.report_overdue(make_query(call, now));
  }
  // A periodic check finds overdue calls in batches. Reported at once, a batch would look like a run of
  // failures.
  constexpr Duration min_report_interval{50};
  if (!call.is_timeout_reported && (call.is_probe || status.last_failure <= now - min_report_interval)) {
    call.is_timeout_reported = true;
    const auto later_state = report(call, {.failure = Failure{.kind = FailureClass::timeout}}, now);
    state = later_state ? later_state : state;
  }
  if (state && on_change) {
    on_change(*state);
  }
  return Overdue{.has_history = overdue->has_history, .is_degraded = get_status(call, now).is_degraded};
}

bool RequestHealthState::try_acquire_hedge(const Call& call, const Overdue& overdue, MonotonicTime now) {
  return config_.hedging.enabled &&
         (overdue.is_degraded || tracker_.try_acquire_hedge(make_query(call, now)));
}

void RequestHealthState::refund_hedge(const Call& call, const Overdue& overdue, MonotonicTime now) {
  if (!overdue.is_degraded) {
    tracker_.refund_hedge(make_query(call, now));
  }
}

void RequestHealthState::report_rate_limits(const Call& call, Headers headers, MonotonicTime now) {
  if (const auto delay = get_rate_limit_reset(headers)) {
    tracker_.report_exhausted_limit(make_query(call, now), *delay);
  }
  if (const auto headroom = call.key.deployment.empty() ? std::nullopt : get_rate_limit_headroom(headers)) {
    tracker_.report_headroom(make_query(call, now), *headroom);
  }
}

UpstreamHealthTracker::HealthQuery RequestHealthState::make_query(const Call& call, MonotonicTime now) const {
  // A request waits only when it has no alternative.
  return {.key = call.key,
          .config = config_,
          .now = now,
          .caller = caller_,
          .is_retry = call.is_retry,
          .has_waited = call.has_waited,
          .has_alternative = !call.has_waited};
}

bool RequestHealthState::has_failed(const HealthKey& key) const {
  return std::ranges::count(failed_keys_, key) > 0;
}

}  // namespace tsugi::admission
