#pragma once

#include <functional>

#include "net/cancellation.hpp"

namespace tsugi::net {

/// Calls `action` about every 100 ms on this thread's loop, until it is destroyed. All instances on a loop
/// share one timer, so one that is never called costs almost nothing. `action` must not destroy any instance.
class PeriodicCallback : public ListLink {
 public:
  explicit PeriodicCallback(std::function<void()> action);
  PeriodicCallback(const PeriodicCallback&) = delete;
  PeriodicCallback& operator=(const PeriodicCallback&) = delete;

 private:
  struct Schedule;

  std::function<void()> action_;
};

}  // namespace tsugi::net
