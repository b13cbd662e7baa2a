// The receiving side of `Connection`; connection_output.cpp has the sending side.
#include "net/connection.hpp"

#include <algorithm>
#include <exception>

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include "core/text.hpp"

namespace tsugi::net {
namespace {

using ReadStatus = Http1Reader::ReadStatus;

constexpr std::size_t min_body_progress = 16384;
constexpr auto max_batch_delay = std::chrono::milliseconds{250};
constexpr Duration rejection_timeout = std::chrono::seconds{2};
constexpr auto linger_idle_timeout = std::chrono::seconds{5};
constexpr auto linger_timeout = std::chrono::seconds{30};

/// A client that uses this server as a proxy sends an absolute URL as `target`.
std::string_view strip_origin(std::string_view target) {
  if (!target.starts_with("http://") && !target.starts_with("https://")) {
    return target;
  }
  const std::size_t path = target.find('/', target.find("//") + 2);
  return path == std::string_view::npos ? "/" : target.substr(path);
}

std::string format_limit_message(std::size_t limit, std::string_view unit) {
  return fmt::format("The server is at its limit of {} {}.", limit, unit);
}

Request make_request(const ParsedMessage& message) {
  const std::string_view target = strip_origin(message.target);
  const std::size_t query_start = target.find('?');
  return {
      .method = message.method,
      .path = target.substr(0, query_start),
      .query = query_start == std::string_view::npos ? std::string_view{} : target.substr(query_start + 1),
      .headers = message.headers,
      .body = message.body.view()};
}

}  // namespace

Connection::Connection(Stream stream, ServerState& state, bool draining)
    : stream_(std::move(stream)),
      options_(state.options),
      service_(state.service),
      connection_slot_(state.connection_quota),
      rejection_slot_(state.rejection_quota),
      body_reservation_(*options_.buffer_quota),
      reader_(options_.max_header) {
  if (draining || !connection_slot_.try_grow_to(1)) {
    admission_ = draining ? AdmissionState::draining : AdmissionState::over_limit;
    is_last_exchange_ = true;
  }
  stream_.set_observer([this] { on_ready(); });
}

Task<> Connection::run(Certificate certificate) {
  if (admission_ != AdmissionState::admitted && !rejection_slot_.try_grow_to(1)) {
    co_return;
  }
  if (certificate && !co_await perform_tls_handshake(certificate)) {
    co_return;
  }
  while (co_await receive_request()) {
    open_exchange();
    try {
      co_await service_.serve(*this);
    } catch (const std::exception& error) {
      spdlog::error("a request's handler failed: {}", error.what());
    } catch (...) {
      spdlog::error("a request's handler failed");
    }
    close_exchange();
    if (!send_queue_.empty()) {
      co_await wait_until_drained();
    }
    if (is_last_exchange_ || disconnected_.is_requested()) {
      break;
    }
  }
  if (phase_ == Phase::responded) {
    co_await linger();
  }
}

void Connection::begin_drain() {
  is_last_exchange_ = true;
  waiter_.resume_later(true);
}

bool Connection::can_wait_for_request() const {
  return !disconnected_.is_requested() && (!is_last_exchange_ || admission_ != AdmissionState::admitted);
}

Task<bool> Connection::perform_tls_handshake(const Certificate& certificate) {
  stream_.start_tls(create_server_session(certificate));
  const Deadline deadline = Clock::now() + get_read_timeout(ReadTimeoutState::ReadPhase::head);
  IoStatus status = stream_.advance_handshake();
  while (status == IoStatus::would_block && can_wait_for_request()) {
    if (!co_await waiter_.suspend_until(deadline)) {
      break;
    }
    status = stream_.advance_handshake();
  }
  co_return status == IoStatus::ok;
}

Task<bool> Connection::receive_request() {
  phase_ = Phase::receiving;
  request_ = {};
  body_reservation_.release();
  decoder_.reset();
  reader_.begin(Http1Reader::MessageType::request);
  ReadTimeoutState timeout;
  while (!message_.done) {
    const bool had_head = message_.head_done;
    const ReadStatus status = reader_.advance(stream_);
    if (status == ReadStatus::ok) {
      const bool head_is_new = message_.head_done && !had_head;
      if (!check_body_size() ||
          (head_is_new && !(check_admission() && check_buffer_quota() && begin_body())) ||
          (decoder_ && !decode_body()) || !check_buffer_quota()) {
        co_return false;
      }
      continue;
    }
    const bool should_wait =
        status == ReadStatus::would_block && (message_.started || can_wait_for_request());
    if (!should_wait || !co_await wait_for_input(update_read_deadline(timeout))) {
      reject_failed_read(status);
      co_return false;
    }
  }
  stream_.set_expected_input(0);
  co_return true;
}

Task<bool> Connection::wait_for_input(Deadline deadline) {
  return stream_.set_expected_input(reader_.get_remaining_body_size()) ? wait_for_input_batch(deadline)
                                                                       : waiter_.suspend_until(deadline);
}

/// Batches wake-ups, since one per packet of a large body costs more than the read. A slow sender is still
/// read before `deadline`.
Task<bool> Connection::wait_for_input_batch(Deadline deadline) {
  const Deadline now = Clock::now();
  if (co_await waiter_.suspend_until(now +
                                     std::min<Clock::duration>(max_batch_delay, (deadline - now) / 2))) {
    co_return true;
  }
  stream_.set_expected_input(0);
  if (disconnected_.is_requested()) {
    co_return false;
  }
  co_return co_await waiter_.suspend_until(deadline);
}

bool Connection::check_admission() {
  if (admission_ == AdmissionState::admitted && !options_.buffer_quota->is_overcommitted()) {
    return true;
  }
  request_ = make_request(message_);
  if (service_.is_probe(request_.path) && message_.done) {
    return true;
  }
  reject_request(503, admission_ == AdmissionState::draining ? "The server is shutting down."
                      : admission_ == AdmissionState::over_limit
                          ? format_limit_message(options_.max_connections, "connections")
                          : format_limit_message(options_.buffer_quota->limit, "buffered bytes"));
  return false;
}

/// `content-length` can cause an early rejection, but only received bytes count against the quota.
bool Connection::check_buffer_quota() {
  const std::size_t decoded_size = decoder_ ? decoder_->get_decoded().size() : 0;
  const std::size_t expected_size =
      get_counted_bytes(message_.content_length.value_or(message_.body.size()) + decoded_size);
  if (body_reservation_.can_grow_to(expected_size) &&
      body_reservation_.try_grow_to(get_counted_bytes(message_.body.size() + decoded_size))) {
    return true;
  }
  if (expected_size > options_.buffer_quota->limit) {
    reject_request(413, fmt::format("The request body is over the limit of {} buffered bytes.",
                                    options_.buffer_quota->limit));
  } else {
    reject_request(503, format_limit_message(options_.buffer_quota->limit, "buffered bytes"));
  }
  return false;
}

bool Connection::check_body_size() {
  if (message_.content_length.value_or(message_.body.size()) <= options_.max_body) {
    return true;
  }
  reject_request(413, fmt::format("The request body is over the limit of {} bytes.", options_.max_body));
  return false;
}

bool Connection::begin_body() {
  const ContentCoding coding = parse_content_coding(message_.headers);
  if (coding == ContentCoding::unsupported) {
    reject_request(415,
                   "The request's content-encoding is not supported. Use one of gzip and zstd, or none.");
    return false;
  }
  if (coding != ContentCoding::identity) {
    decoder_ = std::make_unique<BodyDecoder>(coding, options_.max_body);
  }
  send_100_continue();
  return true;
}

bool Connection::decode_body() {
  const BodyDecoder::Result result = decoder_->advance(message_.body.view(), message_.done);
  if (result == BodyDecoder::Result::ok) {
    return true;
  }
  if (result == BodyDecoder::Result::too_large) {
    reject_request(413, fmt::format("The request body, decompressed, is over the limit of {} bytes.",
                                    options_.max_body));
  } else {
    reject_request(400, fmt::format("The request body {}.", decoder_->get_error()));
  }
  return false;
}

void Connection::send_100_continue() {
  if (!message_.done && !message_.http_1_0 &&
      to_lower(find_header(message_.headers, "expect")) == "100-continue") {
    write({"HTTP/1.1 100 Continue\r\n\r\n"});
  }
}

Deadline Connection::update_read_deadline(ReadTimeoutState& timeout) const {
  using enum ReadTimeoutState::ReadPhase;
  const ReadTimeoutState::ReadPhase phase = message_.head_done ? body : message_.started ? head : idle;
  if (phase != timeout.phase || message_.body.size() >= timeout.body_size + min_body_progress) {
    timeout = {phase, Clock::now() + get_read_timeout(phase), message_.body.size()};
  }
  return timeout.deadline;
}

Duration Connection::get_read_timeout(ReadTimeoutState::ReadPhase phase) const {
  using enum ReadTimeoutState::ReadPhase;
  if (admission_ != AdmissionState::admitted) {
    return rejection_timeout;
  }
  return phase == body   ? options_.body_timeout
         : phase == head ? options_.header_timeout
                         : options_.idle_timeout;
}

void Connection::reject_failed_read(ReadStatus status) {
  if (!message_.started || disconnected_.is_requested()) {
    return;
  }
  if (status == ReadStatus::malformed || status == ReadStatus::head_too_large) {
    request_ = make_request(message_);
  }
  if (status == ReadStatus::would_block) {
    reject_request(408, "The request came too slowly.");
  } else if (status == ReadStatus::head_too_large) {
    reject_request(431,
                   fmt::format("The request's header is over the limit of {} bytes.", options_.max_header));
  } else {
    reject_request(400, fmt::format("The request is not valid HTTP: {}.",
                                    status == ReadStatus::closed ? "it ended early" : reader_.get_error()));
  }
}

void Connection::reject_request(int status, std::string message) {
  if (message_.head_done) {
    request_ = make_request(message_);
  }
  is_last_exchange_ = true;
  phase_ = Phase::handling;
  HeaderBlock headers;
  headers.add("content-type", "application/json");
  if (status == 415) {
    headers.add("accept-encoding", "gzip, zstd");
  } else if (status == 503) {
    headers.add("retry-after", "1");
  }
  respond(status, headers,
          service_.format_error_body({status, std::move(message), request_.path, request_.headers}));
}

void Connection::open_exchange() {
  request_ = make_request(message_);
  if (decoder_) {
    request_.body = decoder_->get_decoded();
  }
  is_last_exchange_ = is_last_exchange_ || !message_.keep_alive;
  phase_ = Phase::handling;
  check_disconnect();
}

void Connection::close_exchange() {
  if (phase_ == Phase::handling && !disconnected_.is_requested()) {
    reject_request(500, "The server failed while it handled the request.");
  } else if (phase_ != Phase::responded) {
    abort();
  }
}

/// Closing with unread input would reset the connection, and the client could lose the response.
Task<> Connection::linger() {
  body_reservation_.release();
  decoder_.reset();
  reader_.begin(Http1Reader::MessageType::request);
  stream_.set_expected_input(0);
  co_await wait_until_drained();
  stream_.shutdown_write();
  const Deadline deadline = Clock::now() + linger_timeout;
  IoStatus status = IoStatus::ok;
  while ((status == IoStatus::ok || status == IoStatus::would_block) && Clock::now() < deadline) {
    if (status == IoStatus::would_block &&
        !co_await waiter_.suspend_until(std::min(deadline, Clock::now() + linger_idle_timeout))) {
      break;
    }
    status = stream_.read(get_scratch_buffer()).status;
  }
}

void Connection::on_ready() {
  flush();
  check_disconnect();
  waiter_.resume(true);
}

/// The same read detects a client disconnect and buffers the next pipelined request.
void Connection::check_disconnect() {
  if ((phase_ == Phase::handling || phase_ == Phase::streaming) && !reader_.read_ahead(stream_)) {
    abort();
  }
}

}  // namespace tsugi::net
