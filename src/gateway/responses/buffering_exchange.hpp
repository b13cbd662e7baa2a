#pragma once

#include <optional>
#include <string>

#include "net/exchange.hpp"

namespace tsugi::gateway::responses {

/// Forwards a response to the client, but buffers it between `enable_buffering` and `flush`.
class BufferingExchange final : public net::Exchange {
 public:
  explicit BufferingExchange(net::Exchange& client) : client_(client) {}
  BufferingExchange(const BufferingExchange&) = delete;
  BufferingExchange& operator=(const BufferingExchange&) = delete;

  void enable_buffering() { is_buffering_ = true; }
  void flush();
  bool is_buffering() const { return is_buffering_; }
  std::string_view get_buffer() const { return buffer_; }

  const net::Request& get_request() const override { return client_.get_request(); }
  void respond(int status, const net::HeaderBlock& headers, std::string_view body) override;
  void begin_stream(int status, const net::HeaderBlock& headers, std::string_view first) override;
  void send(std::string_view bytes) override;
  void end_stream(std::string_view last) override;
  void abort() override;
  bool is_above_high_watermark() const override { return client_.is_above_high_watermark(); }
  net::Task<> wait_until_drained() override { return client_.wait_until_drained(); }
  net::Cancellation& get_disconnect_token() override { return client_.get_disconnect_token(); }

 private:
  struct Head {
    int status;
    net::HeaderBlock headers;
  };

  net::Exchange& client_;
  bool is_buffering_ = false;
  std::optional<Head> head_;
  std::string buffer_;
  bool ended_ = false;
  bool aborted_ = false;
};

}  // namespace tsugi::gateway::responses
