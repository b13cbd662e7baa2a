#pragma once

#include <cstddef>
#include <functional>

#include "net/task.hpp"

namespace tsugi::net {

/// Runs `work` on a thread pool, so that it does not block this loop. Rethrows its exception.
Task<> run_on_thread_pool(std::function<void()> work);

/// Runs `count` tasks on this loop, at most `max_concurrency` at once, and waits for all. Rethrows the first
/// exception.
Task<> for_each_index(std::size_t count, std::size_t max_concurrency,
                      std::function<Task<>(std::size_t)> task);

}  // namespace tsugi::net
