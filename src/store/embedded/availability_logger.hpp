#pragma once

#include <atomic>
#include <string_view>

#include <spdlog/spdlog.h>

namespace tsugi::store {

/// Tracks store availability and logs each change once. Thread-safe.
class AvailabilityLogger {
 public:
  explicit AvailabilityLogger(std::string_view store_name) : store_name_(store_name) {}

  bool is_failing() const { return failing_; }
  void record_failure(std::string_view cause) {
    if (!failing_.exchange(true)) {
      spdlog::error("{}: unavailable, retrying: {}", store_name_, cause);
    }
  }
  void record_success() {
    if (failing_.exchange(false)) {
      spdlog::info("{}: available again", store_name_);
    }
  }

 private:
  std::string_view store_name_;
  std::atomic<bool> failing_ = false;
};

}  // namespace tsugi::store
