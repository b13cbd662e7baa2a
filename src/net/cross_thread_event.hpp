#pragma once

#include <functional>
#include <memory>

#include "net/async_event.hpp"
#include "net/loop.hpp"

namespace tsugi::net {

/// An event that other threads can set. Only the thread that created it may call its methods.
class CrossThreadEvent : public AsyncEvent {
 public:
  CrossThreadEvent() = default;
  CrossThreadEvent(const CrossThreadEvent&) = delete;
  CrossThreadEvent& operator=(const CrossThreadEvent&) = delete;
  ~CrossThreadEvent();

  /// Returns a callback that may be called any number of times, even after this event and its loop are
  /// destroyed.
  std::function<void()> make_notifier();

  /// For work that references the waiting task: returns a callback that must be called exactly once. The task
  /// must `join`, and the loop's destructor waits for the call.
  auto make_completion() {
    loop_.begin_external_work();
    return [this, &loop = loop_] {
      loop.get_executor().running_in_this_thread() ? set() : loop.post([this] { set(); });
      loop.end_external_work();
    };
  }

 private:
  struct SharedState;

  Loop& loop_ = Loop::get_current();
  std::shared_ptr<SharedState> state_;
};

}  // namespace tsugi::net
