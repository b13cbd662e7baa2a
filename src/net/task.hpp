#pragma once

#include <chrono>
#include <utility>

#include <boost/asio/awaitable.hpp>
#include <boost/asio/io_context.hpp>

namespace tsugi::net {

/// A concrete executor avoids the cost of type erasure on every await.
using Executor = boost::asio::io_context::executor_type;

template <class T = void>
using Task = boost::asio::awaitable<T, Executor>;

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;

}  // namespace tsugi::net
