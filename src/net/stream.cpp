#include "net/stream.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <new>
#include <system_error>

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "core/text.hpp"
#include "net/socket.hpp"

namespace tsugi::net {
namespace {

constexpr std::size_t tls_record_size = 16384;
/// Up to this size, a copy and a plain send are cheaper than a gather write.
constexpr std::size_t max_coalesced_write_size = 4096;
constexpr std::uint64_t min_input_batch_size = 64 << 10;
constexpr std::uint64_t max_input_batch_size = 1 << 20;

/// The unwritten part of a gather write.
class WriteCursor {
 public:
  explicit WriteCursor(std::span<const std::string_view> chunks) : rest_(chunks) {}

  bool empty() const { return first_.empty(); }

  void skip(std::size_t bytes) {
    while (bytes >= first_.size() && !rest_.empty()) {
      bytes -= first_.size();
      first_ = rest_.front();
      rest_ = rest_.subspan(1);
    }
    first_.remove_prefix(bytes);
  }

  std::span<const std::string_view> get_next_batch(std::span<std::string_view> buffer) const {
    const std::size_t other_count = std::min(rest_.size(), buffer.size() - 1);
    buffer[0] = first_;
    std::copy_n(rest_.begin(), other_count, buffer.begin() + 1);
    return buffer.first(other_count + 1);
  }

 private:
  std::string_view first_;
  std::span<const std::string_view> rest_;
};

/// Returns the longest prefix of `chunks` that fits in `buffer`, as one contiguous view.
std::string_view coalesce_chunks(std::span<const std::string_view> chunks, std::span<char> buffer) {
  if (chunks.size() == 1 || chunks[0].size() >= buffer.size()) {
    return chunks[0].substr(0, buffer.size());
  }
  std::size_t size = 0;
  for (const std::string_view chunk : chunks) {
    size += chunk.copy(buffer.data() + size, buffer.size() - size);
  }
  return {buffer.data(), size};
}

Socket& get_bio_socket(BIO* bio) {
  return *static_cast<Socket*>(BIO_get_data(bio));
}

int to_bio_result(BIO* bio, IoResult result, int direction, std::size_t* bytes) {
  BIO_clear_retry_flags(bio);
  if (result.status == IoStatus::would_block) {
    BIO_set_flags(bio, direction | BIO_FLAGS_SHOULD_RETRY);
  }
  *bytes = result.bytes;
  return result.status == IoStatus::ok ? 1 : 0;
}

/// OpenSSL's socket BIO would raise SIGPIPE and bypass the reactor.
const BIO_METHOD* get_socket_bio_method() {
  static const BIO_METHOD* const method = [] {
    BIO_METHOD* new_method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "tsugi socket");
    BIO_meth_set_read_ex(new_method, [](BIO* bio, char* data, std::size_t size, std::size_t* bytes) {
      return to_bio_result(bio, get_bio_socket(bio).receive({data, size}), BIO_FLAGS_READ, bytes);
    });
    BIO_meth_set_write_ex(new_method, [](BIO* bio, const char* data, std::size_t size, std::size_t* bytes) {
      const std::string_view chunk{data, size};
      return to_bio_result(bio, get_bio_socket(bio).send({&chunk, 1}), BIO_FLAGS_WRITE, bytes);
    });
    BIO_meth_set_ctrl(new_method,
                      [](BIO*, int command, long, void*) { return command == BIO_CTRL_FLUSH ? 1L : 0L; });
    return new_method;
  }();
  return method;
}

}  // namespace

Stream::Stream(int descriptor) : socket_(std::make_shared<Socket>(descriptor)) {}

Stream& Stream::operator=(Stream&& other) noexcept {
  socket_.swap(other.socket_);
  tls_.swap(other.tls_);
  tls_error_.swap(other.tls_error_);
  return *this;
}

Stream::~Stream() {
  if (socket_) {
    socket_->close();
  }
}

void Stream::start_tls(TlsSession session) {
  BIO* bio = BIO_new(get_socket_bio_method());
  if (bio == nullptr) {
    throw std::bad_alloc();
  }
  BIO_set_data(bio, socket_.get());
  BIO_set_init(bio, 1);
  tls_ = std::move(session);
  SSL_set_bio(tls_.get(), bio, bio);
  SSL_set_mode(tls_.get(), SSL_MODE_RELEASE_BUFFERS | SSL_MODE_ENABLE_PARTIAL_WRITE |
                               SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
  SSL_set_options(tls_.get(), SSL_OP_NO_RENEGOTIATION);
  SSL_set_read_ahead(tls_.get(), 1);
}

IoStatus Stream::advance_handshake() {
  ERR_clear_error();
  return check_tls_result(SSL_do_handshake(tls_.get()));
}

IoResult Stream::read(std::span<char> buffer) {
  if (!tls_) {
    return socket_->receive(buffer);
  }
  if (SSL_has_pending(tls_.get()) == 0 && SSL_in_init(tls_.get()) == 0 && socket_->is_waiting_for_input()) {
    return {IoStatus::would_block};
  }
  ERR_clear_error();
  std::size_t bytes = 0;
  const IoStatus status = check_tls_result(SSL_read_ex(tls_.get(), buffer.data(), buffer.size(), &bytes));
  if (status == IoStatus::ok && SSL_has_pending(tls_.get()) == 0) {
    // Reading a session ticket allocates a write buffer, which OpenSSL would keep until the next write.
    SSL_free_buffers(tls_.get());
  }
  return {status, bytes};
}

IoResult Stream::write(std::span<const std::string_view> chunks, std::size_t skip) {
  std::array<std::string_view, Socket::max_chunks> batch;
  WriteCursor cursor{chunks};
  cursor.skip(skip);
  IoResult total;
  while (!cursor.empty() && total.status == IoStatus::ok) {
    const IoResult result = write_some(cursor.get_next_batch(batch));
    cursor.skip(result.bytes);
    total = {result.status, total.bytes + result.bytes};
  }
  return total;
}

IoResult Stream::write_some(std::span<const std::string_view> chunks) {
  std::array<char, tls_record_size> buffer;
  if (tls_) {
    const std::string_view record = coalesce_chunks(chunks, buffer);
    ERR_clear_error();
    std::size_t bytes = 0;
    const IoStatus status = check_tls_result(SSL_write_ex(tls_.get(), record.data(), record.size(), &bytes));
    return {status, status == IoStatus::ok ? bytes : 0};
  }
  if (get_total_size(chunks) > max_coalesced_write_size) {
    return socket_->send(chunks);
  }
  const std::string_view coalesced = coalesce_chunks(chunks, buffer);
  return socket_->send({&coalesced, 1});
}

IoStatus Stream::check_tls_result(int result) {
  switch (SSL_get_error(tls_.get(), result)) {
    case SSL_ERROR_NONE:
      return IoStatus::ok;
    case SSL_ERROR_WANT_READ:
    case SSL_ERROR_WANT_WRITE:
      return IoStatus::would_block;
    case SSL_ERROR_ZERO_RETURN:
      return IoStatus::eof;
    default:
      tls_error_ = get_tls_error(tls_.get());
      return IoStatus::failed;
  }
}

bool Stream::set_expected_input(std::uint64_t bytes) {
  // Half of `bytes`, since TLS may already have buffered some of them.
  const std::uint64_t batch = std::min(std::bit_floor(bytes / 2), max_input_batch_size);
  const bool use_batching = batch >= min_input_batch_size;
  socket_->set_low_watermark(use_batching ? static_cast<int>(batch) : 1);
  return use_batching;
}

Task<bool> Stream::wait_until_ready(Deadline deadline) {
  return socket_->waiter.suspend_until(deadline);
}

void Stream::interrupt() {
  socket_->waiter.resume_later(false);
}

void Stream::set_observer(std::function<void()> observer) {
  socket_->observer = std::move(observer);
}

void Stream::shutdown_write() {
  if (tls_) {
    SSL_shutdown(tls_.get());
  }
  socket_->shutdown_send();
}

void Stream::reset() {
  socket_->reset();
}

std::string Stream::get_error() const {
  if (!tls_error_.empty()) {
    return tls_error_;
  }
  return socket_->get_error() == 0 ? "connection closed early" : describe_errno(socket_->get_error());
}

std::size_t get_total_size(std::span<const std::string_view> chunks) {
  std::size_t size = 0;
  for (const std::string_view chunk : chunks) {
    size += chunk.size();
  }
  return size;
}

std::string describe_errno(int error_number) {
  return to_lower(std::generic_category().message(error_number));
}

}  // namespace tsugi::net
