#include "gateway/context/latency_file.hpp"

#include <condition_variable>
#include <fstream>
#include <iterator>

#include <spdlog/spdlog.h>
#include <unistd.h>

namespace tsugi::gateway {

LatencyFile::LatencyFile(std::filesystem::path path, admission::LatencyTracker& tracker)
    : path_(std::move(path)), tracker_(tracker) {
  if (std::ifstream in(path_); in && !tracker_.restore(std::string(std::istreambuf_iterator<char>(in), {}))) {
    spdlog::warn("{} is corrupt or from a newer version, so latencies will be learned again", path_.string());
  }
  thread_ = std::jthread([this](const std::stop_token& stop) {
    constexpr std::chrono::seconds save_interval{10};
    std::mutex mutex;
    std::unique_lock lock(mutex);
    for (std::condition_variable_any never;
         !never.wait_for(lock, stop, save_interval, [&] { return stop.stop_requested(); });) {
      save();
    }
  });
}

void LatencyFile::save() {
  const std::scoped_lock lock(mutex_);
  const std::optional<std::string> text = tracker_.serialize_if_changed();
  if (!text) {
    return;
  }
  // Renamed into place, so that a crash or another gateway never sees half of a file.
  const std::filesystem::path temporary = path_.string() + "." + std::to_string(getpid());
  std::error_code error;
  std::ofstream out(temporary);
  std::filesystem::permissions(
      temporary, std::filesystem::perms::owner_read | std::filesystem::perms::owner_write, error);
  out << *text;
  out.close();
  if (out) {
    std::filesystem::rename(temporary, path_, error);
  }
  if (!out || error) {
    spdlog::warn("cannot write {}, so a restart would forget the learned latencies", path_.string());
    std::filesystem::remove(temporary, error);
  }
}

}  // namespace tsugi::gateway
