#include "net/socket.hpp"

#include <algorithm>
#include <array>
#include <cerrno>

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "net/loop.hpp"

namespace tsugi::net {
namespace {

/// Prevents a fast sender from starving the loop's other connections.
constexpr int max_reads_per_iteration = 16;
constexpr int send_flags = MSG_DONTWAIT | MSG_NOSIGNAL;

ssize_t send_gathered(int descriptor, std::span<const std::string_view> chunks) {
  std::array<iovec, Socket::max_chunks> vectors;
  msghdr message{};
  message.msg_iov = vectors.data();
  for (const std::string_view chunk : chunks.first(std::min(chunks.size(), vectors.size()))) {
    vectors[message.msg_iovlen++] = {const_cast<char*>(chunk.data()), chunk.size()};
  }
  return ::sendmsg(descriptor, &message, send_flags);
}

}  // namespace

Socket::Socket(int descriptor)
    : descriptor_(Loop::get_current().get_executor()), remaining_reads_(max_reads_per_iteration) {
  boost::system::error_code error;
  if (descriptor_.assign(descriptor, error)) {
    ::close(descriptor);
    throw boost::system::system_error(error);
  }
  const int enabled = 1;
  ::setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &enabled, sizeof enabled);
}

IoResult Socket::receive(std::span<char> buffer) {
  if (is_waiting_for_input()) {
    return {IoStatus::would_block};
  }
  const ssize_t result = ::recv(descriptor_.native_handle(), buffer.data(), buffer.size(), MSG_DONTWAIT);
  if (result < 0) {
    return handle_io_error(Descriptor::wait_read, watching_input_);
  }
  if (result == 0) {
    return {IoStatus::eof};
  }
  // A short read has drained the socket, so the read that would return EAGAIN is skipped.
  const auto bytes = static_cast<std::size_t>(result);
  remaining_reads_ = bytes < buffer.size() ? 0 : remaining_reads_ - 1;
  return {IoStatus::ok, bytes};
}

IoResult Socket::send(std::span<const std::string_view> chunks) {
  const int descriptor = descriptor_.native_handle();
  const ssize_t result = chunks.size() == 1
                             ? ::send(descriptor, chunks[0].data(), chunks[0].size(), send_flags)
                             : send_gathered(descriptor, chunks);
  if (result < 0) {
    return handle_io_error(Descriptor::wait_write, watching_output_);
  }
  return {IoStatus::ok, static_cast<std::size_t>(result)};
}

bool Socket::is_waiting_for_input() {
  if (!descriptor_.is_open()) {
    return false;
  }
  if (remaining_reads_ == 0) {
    remaining_reads_ = max_reads_per_iteration;
    watch_readiness(Descriptor::wait_read, watching_input_);
  }
  return watching_input_;
}

void Socket::set_low_watermark(int bytes) {
  if (std::exchange(low_watermark_, bytes) != bytes) {
    ::setsockopt(descriptor_.native_handle(), SOL_SOCKET, SO_RCVLOWAT, &bytes, sizeof bytes);
  }
}

void Socket::shutdown_send() {
  ::shutdown(descriptor_.native_handle(), SHUT_WR);
}

void Socket::close() {
  boost::system::error_code ignored;
  std::ignore = descriptor_.close(ignored);
}

void Socket::reset() {
  const linger no_linger{.l_onoff = 1, .l_linger = 0};
  ::setsockopt(descriptor_.native_handle(), SOL_SOCKET, SO_LINGER, &no_linger, sizeof no_linger);
  close();
}

void Socket::watch_readiness(Descriptor::wait_type direction, bool& watching) {
  if (std::exchange(watching, true)) {
    return;
  }
  descriptor_.async_wait(direction, [self = shared_from_this(), &watching](const boost::system::error_code&) {
    watching = false;
    if (!self->descriptor_.is_open()) {
      return;
    }
    if (self->observer) {
      self->observer();
    } else {
      self->waiter.resume(true);
    }
  });
}

IoResult Socket::handle_io_error(Descriptor::wait_type direction, bool& watching) {
  if (errno != EAGAIN && errno != EINTR) {
    error_ = errno;
    return {IoStatus::failed};
  }
  watch_readiness(direction, watching);
  return {IoStatus::would_block};
}

}  // namespace tsugi::net
