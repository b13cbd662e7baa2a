#include "net/periodic_callback.hpp"

#include <utility>

#include "net/loop_local.hpp"

namespace tsugi::net {

struct PeriodicCallback::Schedule {
  void arm() {
    constexpr std::chrono::milliseconds period{100};
    if (callbacks.empty() || std::exchange(is_armed, true)) {
      return;
    }
    timer.set(Clock::now() + period, [this] {
      is_armed = false;
      arm();
      for (const PeriodicCallback& callback : callbacks) {
        callback.action_();
      }
    });
  }

  boost::intrusive::list<PeriodicCallback, boost::intrusive::constant_time_size<false>> callbacks;
  DeadlineTimer timer;
  bool is_armed = false;
};

PeriodicCallback::PeriodicCallback(std::function<void()> action) : action_(std::move(action)) {
  auto& schedule = get_loop_local<Schedule>();
  schedule.callbacks.push_back(*this);
  schedule.arm();
}

}  // namespace tsugi::net
