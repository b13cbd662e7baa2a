#include "sim/call_plan.hpp"

#include <algorithm>

#include "recovery/classify.hpp"
#include "recovery/stream/reply_receiver.hpp"
#include "sim/vendor_errors.hpp"

namespace tsugi::sim {

bool can_plan_fault(FaultKind kind) {
  using enum FaultKind;
  return kind != context_too_long && kind != output_budget_too_large && kind != output_truncated &&
         kind != bad_arguments && kind != echo && kind != start_over;
}

CallPlan make_call_plan(const recovery::ErrorClassifier& classifier, const MockModelConfig& config,
                        const MockRequest& request, const Fault& fault, Duration latency, Duration timeout,
                        Duration idle_timeout) {
  std::optional<Response> failure = make_failure_response(fault, request);
  if (const auto error = failure ? std::nullopt : check_token_limits(config, request)) {
    failure = make_error_response(request.dialect, *error);
  }
  CallPlan plan{.duration = apply_latency(failure.value_or(Response{}), fault, latency).first_output_delay};
  if (!failure && request.streamed) {
    const std::int64_t token_count = config.answer_tokens.count();
    plan.event_count = std::min(fault.after_events.value_or(token_count), token_count);
    plan.event_interval = config.chunk_interval;
    plan.first_output_time = plan.duration + plan.event_interval;
    plan.duration += plan.event_interval * plan.event_count;
  }
  const bool has_output = plan.event_count > 0;
  const bool is_stall = fault.kind == FaultKind::hang || (fault.kind == FaultKind::stall && !failure);
  if (has_output ? plan.first_output_time > timeout : is_stall || plan.duration > timeout) {
    return {.duration = timeout, .failure = {.kind = FailureClass::timeout}, .timed_out = true};
  }
  if (failure) {
    plan.failure = classify_failure_response(classifier, request.dialect, *failure);
    plan.is_malformed = recovery::is_success(failure->status);
  } else if (fault.kind == FaultKind::error_event) {
    plan.failure = {.kind = FailureClass::overloaded};
  } else if (fault.after_events) {
    plan.failure = {.kind = request.streamed ? recovery::classify_interruption(is_stall, has_output)
                                             : FailureClass::server_error};
    plan.timed_out = is_stall;
    plan.is_malformed = !is_stall && fault.kind != FaultKind::stream_broken;
    plan.duration += is_stall ? idle_timeout : Duration{};
  }
  return plan;
}

Duration get_first_output_timeout(const recovery::Action& send, bool streamed, Duration elapsed) {
  const Timeouts& timeouts = send.target.model->timeouts;
  return send.limit_timeout(streamed ? timeouts.first_output : timeouts.reply, elapsed);
}

Failure classify_failure_response(const recovery::ErrorClassifier& classifier, Dialect dialect,
                                  const Response& response) {
  if (response.status == 0) {
    return {.kind = FailureClass::server_error};
  }
  std::vector<Header> headers(response.headers.size());
  std::ranges::transform(response.headers, headers.begin(),
                         [](const auto& header) { return Header{header.first, header.second}; });
  return recovery::classify_response(classifier, dialect, response.status, headers, response.join_chunks());
}

}  // namespace tsugi::sim
