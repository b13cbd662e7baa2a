#pragma once

#include <functional>
#include <memory>
#include <optional>

#include <boost/asio/use_awaitable.hpp>

#include "net/cancellation.hpp"
#include "net/task.hpp"

namespace tsugi::net {

inline constexpr Deadline no_deadline = Deadline::max();

/// Calls a function at a deadline on this thread's loop, never after destruction. Allocates nothing until
/// set, and postponing the deadline does not re-arm the Asio timer.
class DeadlineTimer {
 public:
  DeadlineTimer() = default;
  DeadlineTimer(const DeadlineTimer&) = delete;
  DeadlineTimer& operator=(const DeadlineTimer&) = delete;
  ~DeadlineTimer();

  /// Replaces any earlier deadline and action.
  void set(Deadline deadline, std::function<void()> action);
  void cancel();

 private:
  struct State;

  std::shared_ptr<State> state_;
};

/// Suspension point for one task. Resuming with no suspended task is a no-op.
class Waiter : public ListLink {
 public:
  /// Returns true if woken, false at `deadline` or if interrupted.
  Task<bool> suspend_until(Deadline deadline);
  /// Runs the task inline, which may destroy this object: call it last in a completion handler.
  void resume(bool woken);
  /// Runs the task on a later loop iteration.
  void resume_later(bool woken);

 private:
  friend class Loop;
  using Token = boost::asio::use_awaitable_t<Executor>;
  using Handler = boost::asio::async_result<Token, void(bool)>::handler_type;

  Handler take_handler();

  std::optional<Handler> handler_;
  DeadlineTimer timer_;
};

/// A flag that one task on the same thread can wait for.
class AsyncEvent {
 public:
  /// The waiting task runs on a later loop iteration.
  void set();
  void reset() { set_ = false; }
  bool is_set() const { return set_; }
  /// True if set; false at the deadline or on cancellation.
  Task<bool> wait(Deadline deadline, Cancellation& cancellation);
  /// Waits with no deadline or cancellation.
  Task<> join();

 private:
  Waiter waiter_;
  bool set_ = false;
};

/// False if cancelled.
Task<bool> sleep_until(Deadline deadline, Cancellation& cancellation);

/// Sleeps between polls of state that another node can change. The interval doubles from 10 ms to 250 ms.
class PollBackoff {
 public:
  std::chrono::milliseconds get_interval() const { return interval_; }
  /// False if cancelled.
  Task<bool> sleep(Cancellation& cancellation);

 private:
  std::chrono::milliseconds interval_{10};
};

}  // namespace tsugi::net
