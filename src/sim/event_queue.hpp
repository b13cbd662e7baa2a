#pragma once

#include <functional>
#include <queue>
#include <stdexcept>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include "core/units.hpp"

namespace tsugi::sim {

/// Advances a virtual clock from event to event. Simultaneous events are ordered by their value.
template <class Event>
class EventQueue {
 public:
  /// `now` must outlive it.
  explicit EventQueue(Duration& now) : now_(now) {}

  bool empty() const { return queue_.empty(); }
  void push(Duration time, Event event) { queue_.emplace(time, event); }

  /// Sets the clock to the time of the returned event. Throws `std::runtime_error` after `max_event_count`.
  Event pop() {
    if (event_count_++ == max_event_count) {
      throw std::runtime_error(fmt::format(
          "the simulation exceeds {} events; use fewer requests or a shorter deadline", max_event_count));
    }
    const auto [time, event] = queue_.top();
    queue_.pop();
    now_ = time;
    return event;
  }

 private:
  using Entry = std::pair<Duration, Event>;
  static constexpr int max_event_count = 20'000'000;

  Duration& now_;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> queue_;
  int event_count_ = 0;
};

}  // namespace tsugi::sim
