#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "core/endpoint.hpp"
#include "core/units.hpp"
#include "net/call_error.hpp"
#include "net/exchange.hpp"
#include "net/resource_quota.hpp"

namespace tsugi::net {

/// One upstream request on a connection from this thread's pool. The connection returns to the pool once the
/// body is complete; otherwise the destructor closes it.
class HttpClientCall {
 public:
  /// The referenced data must stay valid until `start` completes. `host` and `content-length` are added.
  struct OutgoingRequest {
    std::string_view method;
    std::string_view target;
    const HeaderBlock& headers;
    std::span<const std::string_view> body;
    /// If false, opens a new connection, which cannot be stale.
    bool use_pool = true;
  };

  /// Decoded body bytes, valid until the next read.
  struct BodyChunk {
    CallError error = CallError::none;
    std::string_view bytes;
    bool is_last = false;
  };

  HttpClientCall(const Origin& origin, Cancellation& cancellation);
  ~HttpClientCall();

  /// Completes once the response head is read. Call it once.
  Task<CallError> start(OutgoingRequest message, Duration connect_timeout, Deadline deadline);
  /// True if any request bytes may have reached the server.
  bool is_request_sent() const;
  /// True if the entire request was written.
  bool is_request_complete() const;
  /// True if a pooled connection closed before any response byte. The server probably did not receive the
  /// request, but that is not certain, so the caller decides whether to retry.
  bool was_stale() const;

  int get_status() const;
  /// Valid for the lifetime of this object.
  Headers get_headers() const;

  /// Returns the available bytes. An error is returned with no bytes, after all received data. May be called
  /// again after `timeout`.
  Task<BodyChunk> read(Deadline deadline);
  /// Returns the rest of the body, followed by `body_padding` readable bytes; on error, the part received.
  /// `reservation`, if not null, grows with the body.
  Task<BodyChunk> read_all(std::size_t limit, Deadline deadline, QuotaReservation* reservation = nullptr);
  /// Discards the rest of the body. The connection is pooled if the body ends within 1 s of destruction.
  void release_when_finished();
  /// Closes the connection, so that the server stops generating. Has no effect after `release_when_finished`.
  /// The head and the bytes already read stay valid.
  void close();

  /// Returns the cause, such as "certificate has expired" or "connection refused".
  std::string describe_error(CallError error) const;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace tsugi::net
