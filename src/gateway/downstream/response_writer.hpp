#pragma once

#include <optional>
#include <string_view>

#include "gateway/context/request_context.hpp"
#include "gateway/downstream/stream_sink.hpp"
#include "net/async_event.hpp"
#include "net/exchange.hpp"

namespace tsugi::gateway {

/// Estimated input tokens of a history before and after compaction.
struct CompactedSizes {
  Tokens before;
  Tokens after;
};

/// Writes a job's response to the client: headers, stream events, keep-alives, and the final reply or error.
class ResponseWriter : public StreamSink {
 public:
  ResponseWriter(const RequestContext& context, net::Exchange& exchange);

  ResponseWriter(const ResponseWriter&) = delete;
  ResponseWriter& operator=(const ResponseWriter&) = delete;
  virtual ~ResponseWriter() = default;

  bool is_streaming() const { return stream_.has_value(); }
  recovery::ClientStream& get_stream() override { return *stream_; }
  void write(const ResponseSource& source) override;
  bool needs_flush() const override { return exchange_.is_above_high_watermark(); }
  net::Task<> flush() override { return exchange_.wait_until_drained(); }

  /// These set the response headers.
  void record_attempt_start() { ++attempt_count_; }
  void record_repair(Repair repair) { repairs_.add(repair); }
  /// Applies to the next attempt.
  void record_compacted_sizes(std::optional<CompactedSizes> sizes);
  /// A spend limit lowered that attempt's output token limit to `max_tokens`.
  void record_spend_cap(Tokens max_tokens);
  /// Whether a failure of class `kind` must be sent as a stream event, and not as an HTTP error.
  bool needs_error_event(FailureClass kind) const;

  // Each of these ends the response.
  void end_stream(const ResponseSource& source);
  void respond(int status, const ResponseSource& source, std::string_view body);
  void respond_error(const dialect::ApiError& error, const ResponseSource& source, std::string_view body,
                     Duration retry_delay);

 protected:
  /// The stream was opened under a gateway-generated id, before any attempt produced output.
  bool has_gateway_id() const { return has_gateway_id_; }
  /// Called before `events` are sent, except for the last ones.
  virtual void inspect_events(std::string_view /*events*/, const ResponseSource& /*source*/) {}

 private:
  net::HeaderBlock make_headers(const ResponseSource& source, std::string_view content_type) const;
  void send_pending(const ResponseSource& source);
  void open_idle_stream();
  void schedule_keep_alive();

  const RequestContext& context_;
  net::Exchange& exchange_;
  std::optional<recovery::ClientStream> stream_;
  bool headers_sent_ = false;
  net::DeadlineTimer keep_alive_timer_;
  int attempt_count_ = 0;
  RepairSet repairs_;
  /// The value of `x-tsugi-compacted`.
  std::string sizes_;
  std::optional<Tokens> spend_capped_tokens_;
  bool has_gateway_id_ = false;
};

}  // namespace tsugi::gateway
