#pragma once

#include <chrono>
#include <filesystem>
#include <mutex>
#include <string>

namespace tsugi::config {

/// An API key in a file that another program rotates. Thread-safe.
class KeyFile {
 public:
  using Clock = std::chrono::steady_clock;

  /// Throws `SettingsError` unless the file contains a key.
  explicit KeyFile(std::filesystem::path path);

  /// Rereads the file at most once per second. Returns the previous key while the file is invalid, as during
  /// a rotation.
  std::string get_key(Clock::time_point now);

 private:
  std::filesystem::path path_;
  std::mutex mutex_;
  std::string key_;
  Clock::time_point next_read_;
};

}  // namespace tsugi::config
