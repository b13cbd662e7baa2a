#pragma once

#include <exception>
#include <list>
#include <memory>
#include <optional>

#include "gateway/job/attempt_executor.hpp"
#include "net/periodic_callback.hpp"

namespace tsugi::gateway {

/// Watches an attempt in flight, and runs hedges beside it while it is overdue. A hedge sends nothing to the
/// client: the first to produce output cancels the other calls, and `Job` then continues it in place of the
/// attempt.
class HedgeRace {
 public:
  HedgeRace(AttemptExecutor& executor, ActiveAttempt& primary)
      : executor_(executor), primary_(primary), watch_([this] { check_overdue(); }) {}

  /// Cancels the hedges in flight.
  void cancel_hedges();
  /// If true when the attempt has ended, `finish` must be awaited.
  bool is_running() const { return task_count_ > 0 || winner_ != nullptr; }
  /// Waits for the hedges, which continue if the attempt has failed. Returns the one that won, if any.
  net::Task<std::unique_ptr<ActiveAttempt>> finish(bool may_continue);

 private:
  using Overdue = admission::RequestHealthState::Overdue;

  struct Hedge {
    ActiveAttempt attempt;
    recovery::ContinuationState continuation;
    Overdue trigger;
    bool was_output_sent;
    bool is_live = true;
  };

  void check_overdue();
  bool try_start_hedge(const Overdue& trigger);
  bool is_output_sent() const {
    return executor_.sink != nullptr && executor_.sink->get_stream().is_committed();
  }
  void spawn(net::Task<> task);
  net::Task<> run_task(net::Task<> task);
  net::Task<> prepare_request();
  net::Task<> run_hedge(Hedge& hedge);
  net::Task<bool> preview_hedge(Hedge& hedge);

  AttemptExecutor& executor_;
  ActiveAttempt& primary_;
  std::list<Hedge> hedges_;
  Hedge* winner_ = nullptr;
  std::optional<Overdue> trigger_;
  admission::MonotonicTime next_check_;
  bool is_prepared_ = false;
  bool has_primary_ended_ = false;
  int task_count_ = 0;
  net::AsyncEvent idle_;
  std::exception_ptr exception_;
  net::PeriodicCallback watch_;
};

}  // namespace tsugi::gateway
