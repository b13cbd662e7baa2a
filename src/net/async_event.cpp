#include "net/async_event.hpp"

#include <boost/asio/basic_waitable_timer.hpp>
#include <boost/asio/post.hpp>

#include "net/loop.hpp"

namespace tsugi::net {

struct DeadlineTimer::State : std::enable_shared_from_this<State> {
  void arm() {
    if (deadline >= armed_deadline) {
      return;
    }
    armed_deadline = deadline;
    timer->expires_at(deadline);
    timer->async_wait([self = shared_from_this()](const boost::system::error_code& error) {
      if (!error) {
        self->expire();
      }
    });
  }

  void expire() {
    armed_deadline = no_deadline;
    if (Clock::now() < deadline) {
      arm();
      return;
    }
    deadline = no_deadline;
    std::exchange(action, nullptr)();
  }

  /// Destroyed with the `DeadlineTimer`; the other fields live until the pending wait completes.
  std::optional<boost::asio::basic_waitable_timer<Clock, boost::asio::wait_traits<Clock>, Executor>> timer{
      std::in_place, Loop::get_current().get_executor()};
  Deadline armed_deadline = no_deadline;
  Deadline deadline = no_deadline;
  std::function<void()> action;
};

DeadlineTimer::~DeadlineTimer() {
  if (state_) {
    cancel();
    state_->timer.reset();
  }
}

void DeadlineTimer::set(Deadline deadline, std::function<void()> action) {
  if (deadline == no_deadline) {
    cancel();
    return;
  }
  if (!state_) {
    state_ = std::make_shared<State>();
  }
  state_->deadline = deadline;
  state_->action = std::move(action);
  state_->arm();
}

void DeadlineTimer::cancel() {
  if (state_) {
    state_->deadline = no_deadline;
    state_->action = nullptr;
  }
}

Task<bool> Waiter::suspend_until(Deadline deadline) {
  Token token;
  return boost::asio::async_initiate<Token, void(bool)>(
      [this, deadline](Handler handler) {
        timer_.set(deadline, [this] { resume(false); });
        Loop::get_current().suspended_waiters_.push_back(*this);
        handler_.emplace(std::move(handler));
      },
      token);
}

void Waiter::resume(bool woken) {
  if (handler_) {
    take_handler()(woken);
  }
}

void Waiter::resume_later(bool woken) {
  if (handler_) {
    const Executor executor = handler_->get_executor();
    boost::asio::post(executor, [handler = take_handler(), woken]() mutable { handler(woken); });
  }
}

Waiter::Handler Waiter::take_handler() {
  Handler handler = std::move(*handler_);
  handler_.reset();
  timer_.cancel();
  unlink();
  return handler;
}

void AsyncEvent::set() {
  set_ = true;
  waiter_.resume_later(true);
}

Task<bool> AsyncEvent::wait(Deadline deadline, Cancellation& cancellation) {
  if (set_ || cancellation.is_requested()) {
    co_return set_;
  }
  const Cancellation::Hook hook{cancellation, [this] { waiter_.resume_later(false); }};
  co_return co_await waiter_.suspend_until(deadline);
}

Task<> AsyncEvent::join() {
  if (!set_) {
    co_await waiter_.suspend_until(no_deadline);
  }
}

Task<bool> PollBackoff::sleep(Cancellation& cancellation) {
  constexpr std::chrono::milliseconds max_interval{250};
  return sleep_until(Clock::now() + std::exchange(interval_, std::min(interval_ * 2, max_interval)),
                     cancellation);
}

Task<bool> sleep_until(Deadline deadline, Cancellation& cancellation) {
  AsyncEvent event;
  co_await event.wait(deadline, cancellation);
  co_return !cancellation.is_requested();
}

}  // namespace tsugi::net
