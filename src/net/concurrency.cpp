#include "net/concurrency.hpp"

#include <algorithm>
#include <exception>
#include <thread>

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

#include "net/cross_thread_event.hpp"

namespace tsugi::net {
namespace {

struct TaskGroup {
  std::size_t count = 0;
  std::function<Task<>(std::size_t)> task;
  std::size_t next_index = 0;
  std::size_t worker_count = 0;
  std::exception_ptr exception;
  CrossThreadEvent done;
};

Task<> run_worker(TaskGroup& group) {
  try {
    while (group.next_index < group.count && !group.exception) {
      co_await group.task(group.next_index++);
    }
  } catch (...) {
    group.exception = std::current_exception();
  }
  if (--group.worker_count == 0) {
    group.done.set();
  }
}

Task<> join_group(TaskGroup& group) {
  // The work references the caller's frame, so this wait cannot be cancelled.
  co_await group.done.join();
  if (group.exception) {
    std::rethrow_exception(group.exception);
  }
}

}  // namespace

Task<> run_on_thread_pool(std::function<void()> work) {
  static boost::asio::thread_pool pool(std::max(2U, std::thread::hardware_concurrency()));
  TaskGroup group;

  boost::asio::post(pool,
                    [&work, &group, &loop = Loop::get_current(), complete = group.done.make_completion()] {
                      try {
                        // A stopped loop never resumes the task, so its queued work is skipped.
                        if (!loop.get_executor().context().stopped()) {
                          work();
                        }
                      } catch (...) {
                        group.exception = std::current_exception();
                      }
                      complete();
                    });
  co_await join_group(group);
}

Task<> for_each_index(std::size_t count, std::size_t max_concurrency,
                      std::function<Task<>(std::size_t)> task) {
  TaskGroup group{.count = count,
                  .task = std::move(task),
                  .worker_count = std::clamp<std::size_t>(count, 1, max_concurrency)};
  for (std::size_t worker = 0; worker < group.worker_count; ++worker) {
    Loop::get_current().spawn(run_worker(group));
  }
  co_await join_group(group);
}

}  // namespace tsugi::net
