#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include <boost/asio/posix/basic_stream_descriptor.hpp>

#include "net/stream.hpp"

namespace tsugi::net {

/// The TCP socket under a `Stream`. I/O never blocks: an operation that would block registers for a readiness
/// notification.
class Socket : public std::enable_shared_from_this<Socket> {
 public:
  /// Owns `descriptor`, even if it throws.
  explicit Socket(int descriptor);

  IoResult receive(std::span<char> buffer);
  /// One system call, which may write only part of `chunks`.
  IoResult send(std::span<const std::string_view> chunks);
  /// True if `receive` would return `would_block` without a system call; a notification is then pending.
  bool is_waiting_for_input();
  /// Delays read notifications until `bytes` bytes are available or the connection ends.
  void set_low_watermark(int bytes);
  void shutdown_send();
  void close();
  void reset();

  /// The `errno` of the last failed operation.
  int get_error() const { return error_; }

  /// Receives readiness notifications if set; otherwise they resume `waiter`.
  std::function<void()> observer;
  Waiter waiter;

  static constexpr std::size_t max_chunks = 64;

 private:
  using Descriptor = boost::asio::posix::basic_stream_descriptor<Executor>;

  void watch_readiness(Descriptor::wait_type direction, bool& watching);
  IoResult handle_io_error(Descriptor::wait_type direction, bool& watching);

  Descriptor descriptor_;
  int error_ = 0;
  int low_watermark_ = 1;
  /// Reads allowed before yielding to the reactor.
  int remaining_reads_;
  bool watching_input_ = false;
  bool watching_output_ = false;
};

}  // namespace tsugi::net
