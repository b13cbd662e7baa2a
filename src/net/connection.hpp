#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>

#include "net/body_decoder.hpp"
#include "net/http1_reader.hpp"
#include "net/resource_quota.hpp"
#include "net/server.hpp"
#include "net/stream.hpp"

namespace tsugi::net {

/// State shared by all connections of a server.
struct ServerState {
  const ServerOptions& options;
  Service& service;
  ResourceQuota connection_quota{options.max_connections};
  /// For connections that were not admitted and stay open only to receive a 503.
  ResourceQuota rejection_quota{1024};
};

/// One client connection and its current exchange.
class Connection final : public Exchange, public ListLink {
 public:
  Connection(Stream stream, ServerState& state, bool draining);

  /// Serves requests until the connection closes, over TLS unless `certificate` is null.
  Task<> run(Certificate certificate);
  /// Closes the connection after the current exchange, or immediately if it is idle.
  void begin_drain();

  const Request& get_request() const override { return request_; }
  void respond(int status, const HeaderBlock& headers, std::string_view body) override;
  void begin_stream(int status, const HeaderBlock& headers, std::string_view first_chunk) override;
  void send(std::string_view bytes) override;
  void end_stream(std::string_view last_chunk) override;
  void abort() override;
  bool is_above_high_watermark() const override;
  Task<> wait_until_drained() override;
  Cancellation& get_disconnect_token() override { return disconnected_; }

 private:
  enum class Phase : std::uint8_t { receiving, handling, streaming, responded };

  enum class AdmissionState : std::uint8_t { admitted, over_limit, draining };

  /// The status line with the server's headers, the handler's headers, and the blank line.
  using ResponseHead = std::array<std::string_view, 3>;

  /// The current read phase and its deadline.
  struct ReadTimeoutState {
    enum class ReadPhase : std::uint8_t { none, idle, head, body };

    ReadPhase phase = ReadPhase::none;
    Deadline deadline;
    std::size_t body_size = 0;
  };

  Task<bool> perform_tls_handshake(const Certificate& certificate);
  Task<bool> receive_request();
  // These two return false at `deadline`.
  Task<bool> wait_for_input(Deadline deadline);
  Task<bool> wait_for_input_batch(Deadline deadline);
  // Each of these returns false if it rejected the request.
  bool check_admission();
  bool check_buffer_quota();
  bool check_body_size();
  bool begin_body();
  bool decode_body();
  void send_100_continue();
  Deadline update_read_deadline(ReadTimeoutState& timeout) const;
  Duration get_read_timeout(ReadTimeoutState::ReadPhase phase) const;
  bool can_wait_for_request() const;
  void reject_failed_read(Http1Reader::ReadStatus status);
  void reject_request(int status, std::string message);
  void open_exchange();
  void close_exchange();
  Task<> linger();

  void on_ready();
  void check_disconnect();
  /// Without `length`, the body is streamed.
  void write_head(int status, const HeaderBlock& headers, std::optional<std::size_t> length,
                  std::string_view bytes);
  void write_body(const ResponseHead& head, std::string_view bytes, bool is_last);
  void write(std::initializer_list<std::string_view> chunks);
  void flush();
  void restart_send_timer();

  Stream stream_;
  const ServerOptions& options_;
  Service& service_;
  QuotaReservation connection_slot_;
  QuotaReservation rejection_slot_;
  QuotaReservation body_reservation_;
  Http1Reader reader_;
  ParsedMessage& message_ = reader_.get_message();
  /// Null unless the body is compressed.
  std::unique_ptr<BodyDecoder> decoder_;
  Request request_;
  Buffer send_queue_;
  Waiter waiter_;
  DeadlineTimer send_timer_;
  Cancellation disconnected_;
  Phase phase_ = Phase::receiving;
  AdmissionState admission_ = AdmissionState::admitted;
  bool is_last_exchange_ = false;
  bool sends_body_ = true;
  bool chunked_ = false;
};

}  // namespace tsugi::net
