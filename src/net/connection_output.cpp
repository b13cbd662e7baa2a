#include <algorithm>

#include <fmt/compile.h>

#include "net/connection.hpp"

namespace tsugi::net {
namespace {

constexpr std::size_t send_high_watermark = std::size_t{64} << 10;

}  // namespace

void Connection::respond(int status, const HeaderBlock& headers, std::string_view body) {
  if (phase_ == Phase::handling) {
    phase_ = Phase::responded;
    write_head(status, headers, body.size(), body);
  }
}

void Connection::begin_stream(int status, const HeaderBlock& headers, std::string_view first_chunk) {
  if (phase_ == Phase::handling) {
    phase_ = Phase::streaming;
    write_head(status, headers, std::nullopt, first_chunk);
  }
}

void Connection::send(std::string_view bytes) {
  if (phase_ == Phase::streaming) {
    write_body({}, bytes, false);
  }
}

void Connection::end_stream(std::string_view last_chunk) {
  if (phase_ == Phase::streaming) {
    phase_ = Phase::responded;
    write_body({}, last_chunk, true);
  }
}

void Connection::abort() {
  if (disconnected_.is_requested()) {
    return;
  }
  stream_.reset();
  send_queue_.clear();
  send_timer_.cancel();
  waiter_.resume_later(false);
  disconnected_.request();
}

bool Connection::is_above_high_watermark() const {
  return send_queue_.size() > send_high_watermark;
}

Task<> Connection::wait_until_drained() {
  while (!send_queue_.empty()) {
    co_await waiter_.suspend_until(no_deadline);
  }
}

void Connection::write_head(int status, const HeaderBlock& headers, std::optional<std::size_t> length,
                            std::string_view bytes) {
  const bool has_body = status != 204 && status != 304;
  sends_body_ = has_body && request_.method != "HEAD";
  chunked_ = has_body && !length && !message_.http_1_0;
  // HTTP/1.0 has no other way to end a stream.
  is_last_exchange_ = is_last_exchange_ || (!length && message_.http_1_0);

  fmt::memory_buffer head_prefix;
  const auto append_text = [&head_prefix](std::string_view text) {
    head_prefix.append(text.data(), text.data() + text.size());
  };
  fmt::format_to(fmt::appender(head_prefix), FMT_COMPILE("HTTP/1.1 {} {}\r\n"), status,
                 get_reason_phrase(status));
  if (chunked_) {
    append_text("transfer-encoding: chunked\r\n");
  } else if (has_body && length) {
    fmt::format_to(fmt::appender(head_prefix), FMT_COMPILE("content-length: {}\r\n"), *length);
  }
  if (is_last_exchange_) {
    append_text("connection: close\r\n");
  } else if (message_.http_1_0) {
    append_text("connection: keep-alive\r\n");
  }
  write_body({std::string_view{head_prefix.data(), head_prefix.size()}, headers.get_text(), "\r\n"}, bytes,
             false);
}

void Connection::write_body(const ResponseHead& head, std::string_view bytes, bool is_last) {
  if (!sends_body_ || !chunked_) {
    write({head[0], head[1], head[2], sends_body_ ? bytes : ""});
    return;
  }
  const std::string_view terminator = is_last ? "0\r\n\r\n" : "";
  // An empty chunk would end the body.
  if (bytes.empty()) {
    write({head[0], head[1], head[2], terminator});
    return;
  }
  std::array<char, 20> size_line;
  const char* size_end = fmt::format_to(size_line.data(), FMT_COMPILE("{:x}\r\n"), bytes.size());
  write({head[0], head[1], head[2], {size_line.data(), size_end}, bytes, "\r\n", terminator});
}

void Connection::write(std::initializer_list<std::string_view> chunks) {
  if (disconnected_.is_requested()) {
    return;
  }
  std::size_t written = 0;
  if (send_queue_.empty()) {
    const IoResult result = stream_.write(chunks);
    if (result.status == IoStatus::ok) {
      return;
    }
    if (result.status != IoStatus::would_block) {
      abort();
      return;
    }
    written = result.bytes;
    restart_send_timer();
  }
  send_queue_.prepare(get_total_size(chunks) - written);
  for (const std::string_view chunk : chunks) {
    const std::size_t skipped = std::min(written, chunk.size());
    send_queue_.append(chunk.substr(skipped));
    written -= skipped;
  }
}

void Connection::flush() {
  if (send_queue_.empty()) {
    return;
  }
  const std::string_view queued = send_queue_.view();
  const IoResult result = stream_.write({&queued, 1});
  if (result.status == IoStatus::ok) {
    send_queue_.clear();
    send_timer_.cancel();
  } else if (result.status != IoStatus::would_block) {
    abort();
  } else if (result.bytes > 0) {
    send_queue_.consume(result.bytes);
    restart_send_timer();
  }
}

void Connection::restart_send_timer() {
  send_timer_.set(Clock::now() + options_.send_timeout, [this] { abort(); });
}

}  // namespace tsugi::net
