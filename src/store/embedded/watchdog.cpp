#include "store/embedded/watchdog.hpp"

#include "admission/store.hpp"

namespace tsugi::store {

void Watchdog::CompletionGuard::fail() {
  if (try_acquire()) {
    on_failure_();
  }
}

std::shared_ptr<Watchdog::CompletionGuard> Watchdog::watch(std::function<void()> on_failure) {
  constexpr Duration margin{100};
  auto guard = std::make_shared<CompletionGuard>(std::move(on_failure));
  const std::scoped_lock lock(mutex_);
  entries_.push_back({std::chrono::steady_clock::now() + admission::store_timeout - margin, guard});
  if (entries_.size() == 1) {
    wakeup_.notify_one();
  }
  return guard;
}

void Watchdog::run(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (wakeup_.wait(lock, stop, [this] { return !entries_.empty(); })) {
    const WatchEntry next = entries_.front();
    wakeup_.wait_until(lock, stop, next.deadline, [&] { return next.guard.expired(); });
    entries_.pop_front();
    lock.unlock();
    if (const auto guard = next.guard.lock()) {
      guard->fail();
    }
    lock.lock();
  }
}

}  // namespace tsugi::store
