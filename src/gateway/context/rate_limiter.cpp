#include "gateway/context/rate_limiter.hpp"

#include <algorithm>

#include "gateway/context/stores.hpp"

namespace tsugi::gateway {
namespace {

using admission::LimitExceeded;
using admission::LimitStore;
using admission::RateLimitRequest;

/// This node is not notified when another releases a slot or refunds tokens.
constexpr Duration shared_limit_poll_interval{25};

}  // namespace

/// RAII membership of a queue.
class RateLimiter::QueueGuard {
 public:
  enum class QueuePosition : std::uint8_t { not_queued, waiting, front };

  QueueGuard(Scope& scope, const WaitOptions& options)
      : scope_(scope), entry_(options.caller, wake_event_.make_notifier()) {
    const std::scoped_lock lock(scope_.mutex);
    scope_.queue.enqueue(entry_, options.queue_size);
  }
  QueueGuard(const QueueGuard&) = delete;
  QueueGuard& operator=(const QueueGuard&) = delete;
  ~QueueGuard() {
    const std::scoped_lock lock(scope_.mutex);
    scope_.queue.remove(entry_, served_);
  }

  /// Any later change sets the wake event.
  QueuePosition get_position(LimitExceeded& last_exceeded) {
    wake_event_.reset();
    const std::scoped_lock lock(scope_.mutex);
    last_exceeded = scope_.last_exceeded;
    if (!entry_.is_queued()) {
      return QueuePosition::not_queued;
    }
    return scope_.queue.front() == &entry_ ? QueuePosition::front : QueuePosition::waiting;
  }
  net::AsyncEvent& get_wake_event() { return wake_event_; }
  void mark_served() { served_ = true; }

 private:
  Scope& scope_;
  net::CrossThreadEvent wake_event_;
  admission::FairQueue::QueueEntry entry_;
  bool served_ = false;
};

RateLimiter::Permit::~Permit() {
  const admission::RateLimitDelta delta{
      .requests = refunded_ ? -1 : 0, .tokens = used_tokens_ - request_.tokens, .concurrency = -1};
  if (shared_) {
    limiter_.store_->release(request_, delta);
  }
  const std::scoped_lock lock(scope_.mutex);
  scope_.state.apply(request_.limits, delta, get_monotonic_time());
  scope_.queue.wake_front();
}

RateLimiter::Scope& RateLimiter::get_scope(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  return scopes_[name];
}

net::Task<RateLimiter::AcquireResult> RateLimiter::acquire(RateLimitRequest request, WaitOptions options) {
  request.id = ++serial_;
  Scope& scope = get_scope(request.scope);
  const auto is_queue_empty = [&] {
    const std::scoped_lock lock(scope.mutex);
    return scope.queue.empty();
  };
  if (is_queue_empty()) {
    AcquireResult result = co_await try_acquire(scope, request);
    if (result.permit) {
      co_return result;
    }
  }
  co_return co_await wait_in_queue(scope, request, options);
}

net::Task<RateLimiter::AcquireResult> RateLimiter::try_acquire(Scope& scope,
                                                               const RateLimitRequest& request) {
  LimitStore::StoreAcquireResult store_result;
  if (store_) {
    store_result = co_await await_store_result<LimitStore::StoreAcquireResult>(
        [&](auto handler) { store_->acquire(request, std::move(handler)); });
  }
  const std::scoped_lock lock(scope.mutex);
  const admission::MonotonicTime now = get_monotonic_time();
  if (const auto exceeded = store_result.is_available
                                ? store_result.exceeded_limit
                                : scope.state.check_limits(request.limits, request.tokens, now)) {
    scope.last_exceeded = *exceeded;
    co_return AcquireResult{.exceeded = *exceeded};
  }
  scope.state.apply(request.limits, {.requests = 1, .tokens = request.tokens, .concurrency = 1}, now);
  co_return AcquireResult{.permit =
                              std::make_unique<Permit>(*this, scope, request, store_result.is_available)};
}

net::Task<RateLimiter::AcquireResult> RateLimiter::wait_in_queue(Scope& scope,
                                                                 const RateLimitRequest& request,
                                                                 const WaitOptions& options) {
  const net::Deadline deadline = net::Clock::now() + options.get_timeout();
  QueueGuard guard(scope, options);
  AcquireResult result;
  while (!options.cancellation.is_requested()) {
    const QueueGuard::QueuePosition position = guard.get_position(result.exceeded);
    result.queue_full = position == QueueGuard::QueuePosition::not_queued;
    if (result.queue_full || net::Clock::now() >= deadline) {
      break;
    }
    net::Deadline next_try = deadline;
    if (position == QueueGuard::QueuePosition::front) {
      result = co_await try_acquire(scope, request);
      const net::Deadline refill_time = net::Clock::now() + result.exceeded.retry_after;
      if (result.permit) {
        guard.mark_served();
      }
      if (result.permit || refill_time >= deadline) {
        break;
      }
      next_try = result.exceeded.retry_after > Duration{} ? refill_time : deadline;
      next_try = store_ ? std::min(next_try, net::Clock::now() + shared_limit_poll_interval) : next_try;
    }
    co_await guard.get_wake_event().wait(next_try, options.cancellation);
  }
  co_return result;
}

}  // namespace tsugi::gateway
