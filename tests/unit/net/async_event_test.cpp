#include "net/async_event.hpp"

#include <atomic>
#include <thread>

#include <gtest/gtest.h>

#include "net/concurrency.hpp"
#include "net/header_block.hpp"
#include "net/support.hpp"

namespace tsugi::net {
namespace {

TEST(HeaderBlock, PreventsHeaderInjection) {
  using namespace std::string_view_literals;
  HeaderBlock block;
  block.add("a", "1\r\nb: 2\0"sv);
  block.add("c: 3\r\nd", "4");
  block.add("", "5");
  block.add("n", -7);
  EXPECT_EQ(block.get_text(), "a: 1  b: 2 \r\nn: -7\r\n");
}

TEST(Cancellation, RunsEachLiveHookOnce) {
  Cancellation cancellation;
  std::string call_order;
  const Cancellation::Hook first{cancellation, [&] { call_order += "1"; }};
  std::optional<Cancellation::Hook> destroyed{std::in_place, cancellation, [&] { call_order += "x"; }};
  const Cancellation::Hook second{cancellation, [&] { call_order += "2"; }};
  destroyed.reset();
  cancellation.request();
  cancellation.request();
  const Cancellation::Hook late{cancellation, [&] { call_order += "3"; }};
  EXPECT_EQ(call_order, "123");
}

Task<std::vector<bool>> collect_wait_results() {
  Cancellation cancellation;
  AsyncEvent event;
  DeadlineTimer timer;
  std::vector<bool> results;
  results.push_back(co_await event.wait(Clock::now() + 1ms, cancellation));
  timer.set(Clock::now() + 1ms, [&event] { event.set(); });
  results.push_back(co_await event.wait(no_deadline, cancellation));
  results.push_back(co_await sleep_until(Clock::now() + 1ms, cancellation));
  timer.set(Clock::now() + 1ms, [&cancellation] { cancellation.request(); });
  results.push_back(co_await sleep_until(no_deadline, cancellation));
  co_return results;
}

TEST(Wait, CompletesOnSetDeadlineOrCancellation) {
  LoopThread thread;
  EXPECT_EQ(thread.start(collect_wait_results()).get(), (std::vector{false, true, true, false}));
}

Task<std::string> collect_fired_timers() {
  std::string fired;
  const Deadline now = Clock::now();
  std::array<DeadlineTimer, 3> timers;
  timers[0].set(now + 1ms, [&] { fired += "replaced "; });
  timers[0].set(now + 1h, [&] { fired += "postponed "; });
  timers[1].set(now + 1h, [] {});
  timers[1].set(now + 1ms, [&] { fired += "advanced"; });
  timers[2].set(now, [&] { fired += "cancelled "; });
  timers[2].cancel();
  DeadlineTimer{}.set(now, [&] { fired += "destroyed "; });
  Cancellation no_cancellation;
  co_await sleep_until(now + 10ms, no_cancellation);
  co_return fired;
}

TEST(DeadlineTimer, FiresOnlyLatestDeadlineAndAction) {
  LoopThread thread;
  EXPECT_EQ(thread.start(collect_fired_timers()).get(), "advanced");
}

Task<> throw_error() {
  throw std::runtime_error("on purpose");
  co_return;
}

Task<> sleep_forever(std::shared_ptr<int> /*resource*/) {
  Cancellation no_cancellation;
  co_await sleep_until(no_deadline, no_cancellation);
}

TEST(Loop, ContinuesAfterTaskExceptionAndDestroysSuspendedTask) {
  const auto resource = std::make_shared<int>();
  {
    LoopThread thread;
    thread.get_loop().spawn(throw_error());
    thread.get_loop().spawn(sleep_forever(resource));
    EXPECT_EQ(thread.start(collect_fired_timers()).get(), "advanced");
    EXPECT_EQ(resource.use_count(), 2);
  }
  EXPECT_EQ(resource.use_count(), 1);
}

Task<> write_to_own_frame(std::promise<void>& started, std::atomic<bool>& finished) {
  std::string text(100, 'a');
  co_await run_on_thread_pool([&] {
    started.set_value();
    std::this_thread::sleep_for(std::chrono::milliseconds{100});
    text.back() = 'b';
    finished = true;
  });
}

TEST(Loop, KeepsATaskAliveUntilItsWorkOnAnotherThreadEnds) {
  std::promise<void> started;
  std::atomic<bool> finished = false;
  {
    LoopThread thread;
    thread.get_loop().spawn(write_to_own_frame(started, finished));
    started.get_future().wait();
  }
  EXPECT_TRUE(finished);
}

}  // namespace
}  // namespace tsugi::net
