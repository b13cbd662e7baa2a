#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "net/async_event.hpp"
#include "net/tls.hpp"

namespace tsugi::net {

enum class IoStatus : std::uint8_t {
  ok,
  /// Retry after the next readiness notification.
  would_block,
  /// Orderly shutdown by the peer.
  eof,
  failed,
};

struct IoResult {
  IoStatus status = IoStatus::ok;
  std::size_t bytes = 0;
};

class Socket;

/// A plain or TLS connection on the current loop. No operation suspends or retains a buffer: one that would
/// block registers for a readiness notification, which completes `wait_until_ready` or calls the observer.
/// Notifications may be spurious.
class Stream {
 public:
  /// Owns `descriptor`, a connected socket.
  explicit Stream(int descriptor);
  Stream(Stream&&) noexcept = default;
  Stream& operator=(Stream&& other) noexcept;
  ~Stream();

  /// All later I/O goes through `session`, a client or server session.
  void start_tls(TlsSession session);
  /// Returns `ok` once the handshake is complete. Reads and writes also advance it.
  IoStatus advance_handshake();

  IoResult read(std::span<char> buffer);
  /// Writes `chunks` from byte offset `skip`; `ok` means that all were written. After `would_block`, the next
  /// write must start with the unwritten bytes.
  IoResult write(std::span<const std::string_view> chunks, std::size_t skip = 0);

  /// `bytes` is the input still expected. Returns true if it is large enough to batch read notifications.
  bool set_expected_input(std::uint64_t bytes);

  /// Returns true at the next notification; false at `deadline` or on `interrupt`.
  Task<bool> wait_until_ready(Deadline deadline);
  void interrupt();
  /// Sends notifications to `observer` instead of `wait_until_ready`; null reverts. `observer` may destroy
  /// the stream.
  void set_observer(std::function<void()> observer);

  /// Half-closes the connection; reading continues.
  void shutdown_write();
  /// Closes with a TCP reset. Later operations fail.
  void reset();

  /// The cause of a `failed` or `eof` status.
  std::string get_error() const;
  /// True if the error came from TLS and not from the socket.
  bool has_tls_error() const { return !tls_error_.empty(); }

 private:
  IoResult write_some(std::span<const std::string_view> chunks);
  IoStatus check_tls_result(int result);

  std::shared_ptr<Socket> socket_;
  TlsSession tls_;
  std::string tls_error_;
};

std::size_t get_total_size(std::span<const std::string_view> chunks);

/// Returns lower-case text, such as "connection refused".
std::string describe_errno(int error_number);

}  // namespace tsugi::net
