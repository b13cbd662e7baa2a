#pragma once

#include <filesystem>
#include <mutex>
#include <thread>

#include "admission/latency_tracker.hpp"

namespace tsugi::gateway {

/// Keeps the learned latencies across restarts: loads them from a file, and saves them periodically.
class LatencyFile {
 public:
  /// A missing or corrupt file only costs the history.
  LatencyFile(std::filesystem::path path, admission::LatencyTracker& tracker);

  /// Thread-safe. Writes nothing if there is nothing new.
  void save();

 private:
  std::filesystem::path path_;
  admission::LatencyTracker& tracker_;
  std::mutex mutex_;
  std::jthread thread_;
};

}  // namespace tsugi::gateway
