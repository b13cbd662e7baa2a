#pragma once

#include <cstddef>
#include <string_view>

#include "core/headers.hpp"
#include "net/cancellation.hpp"
#include "net/header_block.hpp"
#include "net/task.hpp"

namespace tsugi::net {

/// Readable bytes after a complete body, so that a SIMD parser can parse it in place.
inline constexpr std::size_t body_padding = 64;
inline constexpr std::size_t max_request_size = std::size_t{64} << 20;

struct Request {
  std::string_view method;
  std::string_view path;
  /// Without the question mark.
  std::string_view query;
  Headers headers;
  /// Always decompressed, regardless of `content-encoding`. `body_padding` readable bytes follow.
  std::string_view body;
};

/// One request and its response. Valid until the handler's task ends, even after a client disconnect.
///
/// Writes never suspend: each sends what the socket accepts and queues a copy of the rest, and is a no-op
/// after a disconnect. The server adds the framing and `connection` headers.
class Exchange {
 public:
  virtual const Request& get_request() const = 0;

  virtual void respond(int status, const HeaderBlock& headers, std::string_view body) = 0;
  virtual void begin_stream(int status, const HeaderBlock& headers, std::string_view first_chunk = {}) = 0;
  virtual void send(std::string_view bytes) = 0;
  virtual void end_stream(std::string_view last_chunk = {}) = 0;
  /// Resets the connection, so that the response cannot appear complete. Triggers the disconnect token.
  virtual void abort() = 0;

  /// True if more than 64 KB are queued.
  virtual bool is_above_high_watermark() const = 0;
  /// Completes when the queue is empty, on disconnect, or on send timeout. One waiter at a time.
  virtual Task<> wait_until_drained() = 0;
  virtual Cancellation& get_disconnect_token() = 0;

 protected:
  ~Exchange() = default;
};

}  // namespace tsugi::net
