#pragma once

#include <optional>
#include <string>

#include "gateway/idempotency/replay_buffer.hpp"
#include "net/exchange.hpp"

namespace tsugi::gateway {

/// The exchange of an idempotent job, without client backpressure or cancellation. The final chunk is
/// withheld from the buffer, so that the reply is stored before any client receives its end.
class RecordingExchange final : public net::Exchange {
 public:
  RecordingExchange(const net::Request& request, ReplayBuffer& buffer) : request_(request), buffer_(buffer) {}

  const net::Request& get_request() const override { return request_; }
  void respond(int status, const net::HeaderBlock& headers, std::string_view body) override;
  void begin_stream(int status, const net::HeaderBlock& headers, std::string_view first) override;
  void send(std::string_view bytes) override;
  void end_stream(std::string_view last) override;
  void abort() override;
  bool is_above_high_watermark() const override { return false; }
  net::Task<> wait_until_drained() override { co_return; }
  net::Cancellation& get_disconnect_token() override { return cancellation_; }

  /// Absent if the response did not end.
  std::optional<std::string> take_final_chunk() { return std::move(final_chunk_); }

 private:
  const net::Request& request_;
  ReplayBuffer& buffer_;
  net::Cancellation cancellation_;
  std::optional<std::string> final_chunk_;
  std::size_t sent_size_ = 0;
};

}  // namespace tsugi::gateway
