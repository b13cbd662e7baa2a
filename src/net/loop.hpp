#pragma once

#include <atomic>
#include <functional>

#include <boost/intrusive/list.hpp>

#include "net/async_event.hpp"
#include "net/task.hpp"

namespace tsugi::net {

/// One io_context, run by one thread. The destructor destroys tasks that are still suspended.
class Loop {
 public:
  Loop();
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop();

  /// The loop that this thread is running.
  static Loop& get_current();

  /// Blocks until `stop`.
  void run();
  /// Thread-safe.
  void stop();
  /// Thread-safe.
  void post(std::function<void()> work);
  /// Registers work on another thread that references a suspended task. The destructor waits for the matching
  /// `end_external_work` before it destroys any task.
  void begin_external_work() { ++external_work_count_; }
  /// Thread-safe. The loop may be destroyed as soon as this is called.
  void end_external_work() { --external_work_count_; }
  /// Starts `task` on a later loop iteration. An uncaught exception is logged.
  void spawn(Task<> task);

  /// For work that outlives its client: requested when the shutdown grace period expires.
  Cancellation& get_shutdown_token() { return shutdown_token_; }

  Executor get_executor() { return context_.get_executor(); }

 private:
  friend class Waiter;

  boost::intrusive::list<Waiter, boost::intrusive::constant_time_size<false>> suspended_waiters_;
  std::atomic<int> external_work_count_ = 0;
  Cancellation shutdown_token_;
  boost::asio::io_context context_;
};

}  // namespace tsugi::net
