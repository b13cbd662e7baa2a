#include "gateway/idempotency/recording_exchange.hpp"

#include <spdlog/spdlog.h>

namespace tsugi::gateway {
namespace {

/// Without backpressure, an endless stream would exhaust memory.
constexpr std::size_t max_stream_megabytes = 128;

}  // namespace

void RecordingExchange::respond(int status, const net::HeaderBlock& headers, std::string_view body) {
  buffer_.begin({status, headers});
  end_stream(body);
}

void RecordingExchange::begin_stream(int status, const net::HeaderBlock& headers, std::string_view first) {
  buffer_.begin({status, headers});
  send(first);
}

void RecordingExchange::send(std::string_view bytes) {
  if (cancellation_.is_requested()) {
    return;
  }
  sent_size_ += bytes.size();
  if (sent_size_ > max_stream_megabytes << 20) {
    spdlog::warn("a stream with an idempotency key was aborted at its limit of {} MB", max_stream_megabytes);
    abort();
  } else {
    buffer_.append(bytes);
  }
}

void RecordingExchange::end_stream(std::string_view last) {
  if (!cancellation_.is_requested()) {
    final_chunk_ = last;
  }
}

void RecordingExchange::abort() {
  cancellation_.request();
}

}  // namespace tsugi::gateway
