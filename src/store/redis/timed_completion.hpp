#pragma once

#include <memory>
#include <utility>

#include "admission/store.hpp"
#include "net/async_event.hpp"

namespace tsugi::store::redis {

/// Leaves a margin to deliver the result within `store_timeout`.
inline constexpr Duration command_timeout = admission::store_timeout - Duration{250};

/// Calls `done` exactly once: with the result passed to `complete`, or else with the result of `fallback` at
/// the deadline or on destruction.
template <class Result>
class TimedCompletion {
 public:
  TimedCompletion(
      admission::CompletionHandler<Result> done, net::Deadline deadline,
      std::function<Result()> fallback = [] { return Result{}; })
      : done_(std::move(done)), fallback_(std::move(fallback)), deadline_(deadline) {
    timer_.set(deadline, [this] { complete_with_fallback(); });
  }
  TimedCompletion(const TimedCompletion&) = delete;
  TimedCompletion& operator=(const TimedCompletion&) = delete;
  ~TimedCompletion() { complete_with_fallback(); }

  bool is_pending() const { return done_ != nullptr; }
  net::Deadline get_deadline() const { return deadline_; }

  void complete(Result result) {
    if (is_pending()) {
      std::exchange(done_, nullptr)(std::move(result));
    }
  }

  void complete_with_fallback() {
    if (is_pending()) {
      complete(fallback_());
    }
  }

 private:
  admission::CompletionHandler<Result> done_;
  std::function<Result()> fallback_;
  net::Deadline deadline_;
  net::DeadlineTimer timer_;
};

/// The deadline is `command_timeout` after `start_time`.
template <class Result>
auto make_timed_completion(admission::CompletionHandler<Result> done, net::Deadline start_time) {
  return std::make_shared<TimedCompletion<Result>>(std::move(done), start_time + command_timeout);
}

}  // namespace tsugi::store::redis
