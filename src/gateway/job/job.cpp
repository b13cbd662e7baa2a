#include "gateway/job/job.hpp"

#include <exception>
#include <utility>

#include "gateway/job/hedge_race.hpp"
#include "gateway/job/recovery_options.hpp"

namespace tsugi::gateway {
namespace {

using recovery::Action;

net::Task<std::unique_ptr<UpstreamAttempt>> run_summary_job(const RequestContext& context) {
  Job job(context, nullptr);
  co_return co_await job.run();
}

/// Whether a hedge in flight can still do better than `result`.
bool leaves_race_open(const AttemptResult& result) {
  return !result.has_answer() && result.failure.kind != FailureClass::invalid_request &&
         result.failure.kind != FailureClass::content_blocked;
}

}  // namespace

Job::Job(const RequestContext& context, ResponseWriter* writer)
    : context_(context), executor_(context, writer, run_summary_job) {}

net::Task<std::unique_ptr<UpstreamAttempt>> Job::run() {
  bool is_compacted = false;
  if (may_be_compacted(context_) && executor_.compactor.may_have_cached_compaction()) {
    is_compacted = co_await executor_.compactor.apply_cached_compaction();
  }
  // Decide.
  ActiveAttempt attempt{.send = executor_.machine.start(is_compacted)};
  while (attempt.send.kind == Action::Kind::send) {
    std::unique_ptr<UpstreamRequest> encoded;
    if (hedge_) {
      attempt = std::move(*std::exchange(hedge_, nullptr));
      attempt.upstream->adopt(executor_.continuation.make_merger(attempt.continuation));
    } else {
      // Admit. The target is final after this step.
      attempt = executor_.plan_attempt(std::move(attempt.send), executor_.continuation);
      attempt.admission = co_await executor_.admission.admit(*attempt.request, attempt.send);
      if (attempt.admission.slot > 0) {
        attempt.send = executor_.machine.on(recovery::SlotGranted{});
        attempt.request = &context_.request;
      }
      executor_.create_upstream(attempt, executor_.continuation);
      // Encode.
      if (attempt.admission.permit) {
        encoded = co_await executor_.encode_request(attempt);
      }
    }
    // Send.
    if (attempt.admission.permit) {
      co_await run_call(attempt, std::move(encoded));
    }
    // Settle, and decide again.
    attempt.send = co_await finish_attempt(attempt);
  }
  executor_.admission.release_key_permit();
  co_return attempt.send.ending == Ending::client_disconnected ? nullptr : std::move(attempt_for_client_);
}

net::Task<> Job::run_call(ActiveAttempt& attempt, std::unique_ptr<UpstreamRequest> encoded) {
  HedgeRace race(executor_, attempt);
  std::exception_ptr exception;
  try {
    bool has_response = true;
    if (encoded) {
      has_response = co_await executor_.send_request(attempt, std::move(encoded));
    }
    if (has_response) {
      co_await attempt.upstream->receive(executor_.sink, [&attempt, &race](const StreamProgress& progress) {
        attempt.admission.permit->on_progress(progress);
        if (progress.is_output) {
          race.cancel_hedges();
        }
      });
    }
  } catch (...) {
    // The hedges refer to this job, so they must end first.
    exception = std::current_exception();
  }
  if (race.is_running()) {
    hedge_ = co_await race.finish(!exception && leaves_race_open(attempt.upstream->get_result()));
  }
  if (exception) {
    std::rethrow_exception(exception);
  }
}

net::Task<Action> Job::finish_attempt(ActiveAttempt& attempt) {
  AttemptExecutor::Settlement settlement = co_await executor_.settle(attempt);
  Action next = decide_next_action(attempt, settlement);
  if (next.resumes) {
    executor_.continuation.save_partial_reply(attempt.upstream->get_receiver(), settlement.observed_usage);
    if (StreamSink* sink = executor_.sink) {
      sink->write(attempt.upstream->get_source());
      co_await sink->flush();
    }
  }
  if (next.replaces_client_result) {
    attempt_for_client_ = std::move(attempt.upstream);
  }
  attempt.upstream.reset();
  if (!hedge_ && next.kind != Action::Kind::finish) {
    next = co_await run_compaction_and_backoff(std::move(next));
  } else if (hedge_ && executor_.writer != nullptr &&
             next.target.model->name != attempt.send.target.model->name) {
    executor_.writer->record_repair(Repair::switch_model);
  }
  record_attempt(context_, std::move(settlement.row), next);
  co_return next;
}

Action Job::decide_next_action(ActiveAttempt& attempt, const AttemptExecutor::Settlement& settlement) {
  recovery::Machine& machine = executor_.machine;
  const AttemptResult& result = attempt.upstream->get_result();
  if (hedge_) {
    return machine.on(
        recovery::HedgeWon{hedge_->send, context_.get_elapsed(), settlement.observed_usage.output});
  }
  if (context_.is_cancelled() && !result.has_answer()) {
    return machine.on(recovery::ClientDisconnected{});
  }
  if (const AdmissionRejection* rejection = result.get_rejection()) {
    return machine.on(recovery::AdmissionRejected{*rejection, context_.get_elapsed()});
  }
  const AttemptPermit& permit = *attempt.admission.permit;
  const AttemptRecord& row = settlement.row;
  return machine.on(executor_.continuation.make_attempt_outcome(
      {.failure = result.failure,
       .source = result.source,
       .elapsed = context_.get_elapsed(),
       .input_tokens = row.has_exact_input() ? std::optional{row.sent_tokens} : std::nullopt,
       .output_tokens = settlement.observed_usage.output,
       .timed_out = result.timed_out,
       .is_malformed = result.is_malformed,
       .is_isolated = !result.has_answer() && executor_.admission.get_health()
                                                  .get_status(permit.get_health_call(), get_monotonic_time())
                                                  .is_mostly_healthy,
       .side_effects_ran = executor_.side_effects_ran,
       .spend_capped_tokens = permit.get_spend_capped_tokens()},
      attempt.upstream->get_receiver()));
}

net::Task<Action> Job::run_compaction_and_backoff(Action next) {
  recovery::Machine& machine = executor_.machine;
  if (next.kind == Action::Kind::compact && !context_.is_cancelled()) {
    const recovery::Compacted compacted = co_await executor_.compactor.compact(next);
    if (const auto& denial = executor_.compactor.get_spend_denial()) {
      ActiveAttempt denied{.send = next, .admission = {.rejection = denial}};
      executor_.create_upstream(denied, executor_.continuation);
      next = machine.on(recovery::AdmissionRejected{*denial, compacted.elapsed});
      if (next.replaces_client_result) {
        attempt_for_client_ = std::move(denied.upstream);
      }
    } else {
      next = machine.on(compacted);
    }
  }
  if (executor_.writer != nullptr && next.repair && !next.leaves_opening) {
    executor_.writer->record_repair(*next.repair);
  }
  if (next.wait > Duration{}) {
    co_await net::sleep_until(net::Clock::now() + next.wait, *context_.cancellation);
  }
  if (next.waits_for_admission) {
    co_await executor_.admission.wait_for_health(next);
  }
  co_return context_.is_cancelled() ? machine.on(recovery::ClientDisconnected{}) : next;
}

}  // namespace tsugi::gateway
