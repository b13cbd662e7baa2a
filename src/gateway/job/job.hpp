#pragma once

#include <memory>
#include <optional>

#include "gateway/job/attempt_executor.hpp"

namespace tsugi::gateway {

/// Executes the recovery machine's actions for one request, and writes each attempt to the ledger. It never
/// builds or edits an action.
class Job {
 public:
  /// `writer` is null for a summary.
  Job(const RequestContext& context, ResponseWriter* writer);

  /// Returns the attempt whose reply or error goes to the client; null if the request was cancelled.
  net::Task<std::unique_ptr<UpstreamAttempt>> run();
  /// The provider may have run tools with side effects.
  bool may_have_side_effects() const { return executor_.side_effects_ran; }

 private:
  // The steps are separate coroutines, so that an open stream retains none of their frames.

  /// Sends `encoded`, unless it is null, and receives the response. Sets `hedge_` if a hedge produces output
  /// first.
  net::Task<> run_call(ActiveAttempt& attempt, std::unique_ptr<UpstreamRequest> encoded);
  /// Settles and records the attempt, and returns the next action, ready to execute.
  net::Task<recovery::Action> finish_attempt(ActiveAttempt& attempt);
  recovery::Action decide_next_action(ActiveAttempt& attempt, const AttemptExecutor::Settlement& settlement);
  net::Task<recovery::Action> run_compaction_and_backoff(recovery::Action next);

  const RequestContext& context_;
  AttemptExecutor executor_;
  /// A hedge that has won, and is the next attempt.
  std::unique_ptr<ActiveAttempt> hedge_;
  std::unique_ptr<UpstreamAttempt> attempt_for_client_;
};

}  // namespace tsugi::gateway
