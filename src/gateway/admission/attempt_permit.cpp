#include "gateway/admission/attempt_permit.hpp"

#include <algorithm>
#include <utility>

#include <spdlog/spdlog.h>

#include "core/text.hpp"
#include "gateway/upstream/final_error.hpp"

namespace tsugi::gateway {

AttemptPermit::~AttemptPermit() {
  settle_spend(get_reserved());
  if (health_call_ && health_call_->is_probe) {
    report_health({});
  }
}

void AttemptPermit::on_send(const admission::LatencyClass& latency_class) {
  monitor_.emplace(context_.gateway.process.latency, latency_class, get_monotonic_time());
}

void AttemptPermit::on_progress(const StreamProgress& progress) {
  const auto now = std::chrono::floor<Duration>(progress.time);
  progress.activity ? monitor_->on_activity(*progress.activity, now) : monitor_->restart(now);
  if (progress.is_output) {
    apply_rate_limit_headers(progress.headers);
  }
  if (progress.is_output && health_call_->is_probe) {
    report_health({.failure = Failure{}});
  }
}

std::optional<admission::RequestHealthState::Overdue> AttemptPermit::check_overdue(
    admission::MonotonicTime now) {
  if (!monitor_) {
    return std::nullopt;
  }
  return state_.health.check_overdue(*health_call_, *monitor_, now,
                                     [this](admission::BreakerState state) { log_breaker_state(state); });
}

void AttemptPermit::settle(const AttemptResult& result, const Usage& billed, Money cost) {
  // `Retry-After` is exact, while a reset time is when the full quota is restored.
  if (!result.failure.retry_after) {
    apply_rate_limit_headers(result.headers);
  }
  admission::UpstreamHealthTracker::CallReport report;
  if (result.source == ErrorSource::upstream) {
    report.failure = result.failure;
  }
  const auto end_time = std::chrono::floor<Duration>(result.end_time);
  if (result.has_answer()) {
    monitor_->on_answer(end_time);
  } else if (result.source == ErrorSource::downstream || result.is_superseded || result.timed_out ||
             result.failure.kind == FailureClass::timeout) {
    if (result.source == ErrorSource::downstream && monitor_->is_slow(end_time)) {
      report.failure = {.kind = FailureClass::timeout};
    }
    monitor_->on_abandonment(end_time);
  }
  if (report.failure && !result.has_answer()) {
    dialect::ApiError error = make_cached_error(result, context_.request.get_codec().dialect);
    report.client_status = error.status;
    report.code = std::move(error.code);
    report.message = std::move(error.message);
  }
  report_health(report);
  if (const auto permit = std::move(model_permit_)) {
    permit->set_used_tokens(billed.get_total_input() + billed.output);
  }
  if (state_.key_permit) {
    state_.key_input = std::max(state_.key_input, billed.get_total_input());
    state_.key_output += billed.output;
    state_.key_permit->set_used_tokens(state_.key_input + state_.key_output);
  }
  settle_spend(cost);
}

void AttemptPermit::settle_spend(Money cost) {
  if (const auto reservation = std::exchange(reservation_, std::nullopt)) {
    context_.gateway.stores.spend->settle(*reservation, cost);
  }
}

void AttemptPermit::refund() {
  if (const auto permit = std::move(model_permit_)) {
    permit->refund_request();
  }
  settle_spend(Money{});
}

void AttemptPermit::apply_rate_limit_headers(Headers headers) {
  if (!std::exchange(headers_applied_, true)) {
    state_.health.report_rate_limits(*health_call_, headers, get_monotonic_time());
  }
}

void AttemptPermit::report_health(const admission::UpstreamHealthTracker::CallReport& report) {
  if (const auto state = state_.health.report(*health_call_, report, get_monotonic_time())) {
    log_breaker_state(*state);
  }
}

void AttemptPermit::log_breaker_state(admission::BreakerState state) const {
  const admission::HealthKey& key = health_call_->key;
  const std::string deployment = key.deployment.empty() ? "" : " at " + key.deployment;
  const std::string caller =
      context_.caller.key != nullptr ? ", as seen by client key " + context_.caller.key->name : "";
  spdlog::warn("the breaker of {} is {}{}", percent_encode(key.model + deployment), name(state), caller);
}

}  // namespace tsugi::gateway
