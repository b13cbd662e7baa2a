#include "gateway/job/hedge_race.hpp"

#include <algorithm>
#include <utility>

#include "recovery/token_estimate.hpp"

namespace tsugi::gateway {

void HedgeRace::check_overdue() {
  const admission::MonotonicTime now = get_monotonic_time();
  if (winner_ != nullptr || now < next_check_) {
    return;
  }
  if (!has_primary_ended_) {
    trigger_ = primary_.upstream->is_waiting_for_client() ? std::nullopt
                                                          : primary_.admission.permit->check_overdue(now);
  }
  bool is_silent = trigger_.has_value();
  for (const Hedge& hedge : hedges_) {
    AttemptPermit* permit = hedge.attempt.admission.permit.get();
    is_silent &= !hedge.is_live || (permit != nullptr && permit->check_overdue(now));
  }
  const bool has_call = !has_primary_ended_ || std::ranges::any_of(hedges_, &Hedge::is_live);
  if (!is_silent || !has_call || executor_.context.is_cancelled() ||
      !executor_.context.gateway.settings->health.hedging.enabled) {
    return;
  }
  if (!is_prepared_) {
    next_check_ = admission::MonotonicTime::max();
    spawn(prepare_request());
    return;
  }
  admission::RequestHealthState& health = executor_.admission.get_health();
  const auto& call = primary_.admission.permit->get_health_call();
  if (health.try_acquire_hedge(call, *trigger_, now) && !try_start_hedge(*trigger_)) {
    health.refund_hedge(call, *trigger_, now);
    next_check_ = now + std::chrono::milliseconds{500};
  }
}

/// Parses the history once, off this thread if it is large. Concurrent attempts then only read the request.
net::Task<> HedgeRace::prepare_request() {
  co_await executor_.context.run_cpu_task([this] {
    executor_.compactor.estimate_input(false);
    executor_.compactor.estimate_input(primary_.send.compacted);
  });
  is_prepared_ = true;
  next_check_ = {};
  check_overdue();
}

bool HedgeRace::try_start_hedge(const Overdue& trigger) {
  const recovery::ReplyReceiver& receiver = primary_.upstream->get_receiver();
  std::optional<recovery::ContinuationState> continuation = executor_.continuation.make_preview(receiver);
  if (!continuation) {
    return false;
  }
  std::optional<recovery::Action> send = executor_.machine.on(
      recovery::Overdue{.elapsed = executor_.context.get_elapsed(),
                        .has_history = trigger.has_history,
                        .is_degraded = trigger.is_degraded,
                        .stalled_output = executor_.continuation.has_progress(receiver)
                                              ? std::optional{recovery::estimate_tokens(receiver.get_reply())}
                                              : std::nullopt});
  if (send) {
    ActiveAttempt attempt = executor_.plan_attempt(std::move(*send), *continuation);
    spawn(run_hedge(hedges_.emplace_back(
        Hedge{std::move(attempt), std::move(*continuation), trigger, is_output_sent()})));
  }
  return send.has_value();
}

net::Task<> HedgeRace::run_hedge(Hedge& hedge) {
  ActiveAttempt& attempt = hedge.attempt;
  const RequestContext& context = executor_.context;
  attempt.admission = co_await executor_.admission.admit(*attempt.request, attempt.send);
  recovery::HedgeEnded ended{.target = attempt.send.target,
                             .was_sent = attempt.admission.permit && hedge.is_live};
  if (ended.was_sent) {
    if (co_await preview_hedge(hedge)) {
      hedge.is_live = false;
      cancel_hedges();
      winner_ = &hedge;
      primary_.upstream->supersede();
      co_return;
    }
    hedge.is_live = false;
    AttemptExecutor::Settlement settlement = co_await executor_.settle(attempt);
    record_lost_hedge(context, std::move(settlement.row));
    ended.failure = attempt.upstream->get_result().failure;
  } else {
    if (attempt.admission.permit) {
      attempt.admission.permit->refund();
    }
    executor_.admission.get_health().refund_hedge(primary_.admission.permit->get_health_call(), hedge.trigger,
                                                  get_monotonic_time());
  }
  ended.elapsed = context.get_elapsed();
  executor_.machine.on(ended);
  hedges_.remove_if([&hedge](const Hedge& other) { return &other == &hedge; });
}

/// Returns true if the hedge has won. Otherwise its call has ended.
net::Task<bool> HedgeRace::preview_hedge(Hedge& hedge) {
  ActiveAttempt& attempt = hedge.attempt;
  executor_.create_upstream(attempt, hedge.continuation);
  if (executor_.writer != nullptr) {
    executor_.writer->record_repair(Repair::hedge);
  }
  auto encoded = co_await executor_.encode_request(attempt);
  bool has_output = co_await executor_.send_request(attempt, std::move(encoded));
  if (has_output) {
    has_output = co_await attempt.upstream->preview(
        [&attempt](const StreamProgress& progress) { attempt.admission.permit->on_progress(progress); });
  }
  const bool has_won = has_output && hedge.is_live && hedge.was_output_sent == is_output_sent();
  if (has_output && !has_won) {
    attempt.upstream->abandon();
  }
  co_return has_won;
}

void HedgeRace::cancel_hedges() {
  for (Hedge& hedge : hedges_) {
    if (std::exchange(hedge.is_live, false) && hedge.attempt.upstream) {
      hedge.attempt.upstream->supersede();
    }
  }
}

net::Task<std::unique_ptr<ActiveAttempt>> HedgeRace::finish(bool may_continue) {
  has_primary_ended_ = true;
  if (!may_continue) {
    cancel_hedges();
  }
  while (task_count_ > 0) {
    idle_.reset();
    co_await idle_.join();
  }
  if (exception_) {
    std::rethrow_exception(exception_);
  }
  co_return winner_ != nullptr ? std::make_unique<ActiveAttempt>(std::move(winner_->attempt)) : nullptr;
}

void HedgeRace::spawn(net::Task<> task) {
  ++task_count_;
  net::Loop::get_current().spawn(run_task(std::move(task)));
}

net::Task<> HedgeRace::run_task(net::Task<> task) {
  try {
    co_await std::move(task);
  } catch (...) {
    exception_ = std::current_exception();
  }
  if (--task_count_ == 0) {
    idle_.set();
  }
}

}  // namespace tsugi::gateway
