#include "net/loop.hpp"

#include <exception>
#include <stdexcept>
#include <thread>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <spdlog/spdlog.h>

namespace tsugi::net {
namespace {

thread_local Loop* current_loop = nullptr;

void log_uncaught_exception(const std::exception_ptr& exception) {
  if (!exception) {
    return;
  }
  try {
    std::rethrow_exception(exception);
  } catch (const std::exception& error) {
    spdlog::error("a task failed: {}", error.what());
  } catch (...) {
    spdlog::error("a task failed");
  }
}

}  // namespace

Loop::Loop() : context_(BOOST_ASIO_CONCURRENCY_HINT_UNSAFE_IO) {
  // The first timer makes the reactor open its descriptors, which may be exhausted later.
  const boost::asio::steady_timer timer{context_};
}

Loop::~Loop() {
  // Polled, because a notification would touch the loop after the count has reached zero.
  while (external_work_count_ > 0) {
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
  }
  // A suspended task and its waiter own each other. Dropping the handler lets the context destroy the task.
  while (!suspended_waiters_.empty()) {
    suspended_waiters_.front().take_handler();
  }
}

Loop& Loop::get_current() {
  if (current_loop == nullptr) {
    throw std::logic_error("this thread runs no loop");
  }
  return *current_loop;
}

void Loop::run() {
  const auto work_guard = boost::asio::make_work_guard(context_);
  current_loop = this;
  while (!context_.stopped()) {
    try {
      context_.run();
    } catch (...) {
      log_uncaught_exception(std::current_exception());
    }
  }
  current_loop = nullptr;
}

void Loop::stop() {
  context_.stop();
}

void Loop::post(std::function<void()> work) {
  boost::asio::post(context_, std::move(work));
}

void Loop::spawn(Task<> task) {
  boost::asio::post(context_, [this, task = std::move(task)]() mutable {
    boost::asio::co_spawn(get_executor(), std::move(task), &log_uncaught_exception);
  });
}

}  // namespace tsugi::net
