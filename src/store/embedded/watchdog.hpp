#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

namespace tsugi::store {

/// Fails pending calls on timeout when a store's worker thread is blocked.
class Watchdog {
 public:
  /// Ensures that a call is completed only once.
  class CompletionGuard {
   public:
    explicit CompletionGuard(std::function<void()> on_failure) : on_failure_(std::move(on_failure)) {}

    /// Returns true for the first caller, which must then complete the call.
    bool try_acquire() { return !acquired_.exchange(true); }
    bool is_acquired() const { return acquired_; }
    /// Calls `on_failure`, unless the guard is already acquired.
    void fail();

   private:
    std::function<void()> on_failure_;
    std::atomic<bool> acquired_ = false;
  };

  /// If the guard is still referenced just before `store_timeout` expires, it is failed.
  std::shared_ptr<CompletionGuard> watch(std::function<void()> on_failure);

 private:
  struct WatchEntry {
    std::chrono::steady_clock::time_point deadline;
    std::weak_ptr<CompletionGuard> guard;
  };

  void run(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any wakeup_;
  std::deque<WatchEntry> entries_;
  std::jthread thread_{[this](const std::stop_token& stop) { run(stop); }};
};

}  // namespace tsugi::store
