#pragma once

#include <cstdint>

#include "recovery/action.hpp"
#include "recovery/classifier/error_classifier.hpp"
#include "sim/response.hpp"

namespace tsugi::sim {

/// The timing and result of a call that is not cancelled. It has no bytes.
struct CallPlan {
  /// Times are relative to the start of the call.
  Duration first_output_time{};
  Duration event_interval{};
  /// Output events of a stream, one per token.
  std::int64_t event_count = 0;
  Duration duration{};
  Failure failure{.kind = FailureClass::ok};
  bool timed_out = false;
  bool is_malformed = false;
};

/// False if `kind` changes the content or size of a reply, which a `CallPlan` does not have.
bool can_plan_fault(FaultKind kind);

/// `timeout` applies until the first output, and `idle_timeout` after it.
CallPlan make_call_plan(const recovery::ErrorClassifier& classifier, const MockModelConfig& config,
                        const MockRequest& request, const Fault& fault, Duration latency, Duration timeout,
                        Duration idle_timeout);

/// The time that `send` waits for a stream's first output, or for a non-streaming reply.
Duration get_first_output_timeout(const recovery::Action& send, bool streamed, Duration elapsed);

/// Classifies a response that contains no reply.
Failure classify_failure_response(const recovery::ErrorClassifier& classifier, Dialect dialect,
                                  const Response& response);

}  // namespace tsugi::sim
