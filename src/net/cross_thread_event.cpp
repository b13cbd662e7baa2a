#include "net/cross_thread_event.hpp"

#include <mutex>

namespace tsugi::net {

struct CrossThreadEvent::SharedState {
  std::mutex mutex;
  /// Only the loop's thread changes it, so that thread reads it without the mutex.
  CrossThreadEvent* event = nullptr;
};

CrossThreadEvent::~CrossThreadEvent() {
  if (state_) {
    const std::scoped_lock lock(state_->mutex);
    state_->event = nullptr;
  }
}

std::function<void()> CrossThreadEvent::make_notifier() {
  if (!state_) {
    state_ = std::make_shared<SharedState>();
    state_->event = this;
  }
  return [state = state_, &loop = loop_] {
    const std::scoped_lock lock(state->mutex);
    if (state->event != nullptr) {
      loop.post([state] {
        if (state->event != nullptr) {
          state->event->set();
        }
      });
    }
  };
}

}  // namespace tsugi::net
