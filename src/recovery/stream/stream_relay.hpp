#pragma once

#include <string>
#include <string_view>

#include "dialect/reply_reader.hpp"
#include "recovery/stream/continuation_merger.hpp"
#include "recovery/stream/reply_emitter.hpp"

namespace tsugi::recovery {

/// Forwards one attempt's stream to the client: verbatim, or re-encoded if it must be translated. Only output
/// releases events. Start events, tool calls and end events are buffered, so that a failed attempt can be
/// retried transparently.
class StreamRelay {
 public:
  /// With a `merger`, the attempt is a continuation. `merger` and `transform` must outlive the relay.
  StreamRelay(ClientStream& client, const dialect::ResponseTransform& transform,
              ContinuationMerger* merger = nullptr);

  /// In ascending order of significance.
  enum class Progress : std::uint8_t {
    none,
    /// A block started or ended, or the provider sent a keep-alive while the model is thinking.
    activity,
    output,
  };

  Progress feed(std::string_view bytes);
  /// The upstream has closed the stream.
  void feed_end();
  /// No more bytes are needed.
  bool is_finished() const { return reader_.is_finished() || (merger_ != nullptr && merger_->is_rejected()); }
  const dialect::Reply& get_reply() const { return reader_.get_reply(); }
  dialect::Reply& get_reply() { return reader_.get_reply(); }
  /// Bytes of the reply and of buffered events.
  std::size_t get_buffered_size() const { return reader_.get_buffered_size() + buffer_.size(); }

  /// Passes the sent output to the client's writer, so that it can continue the stream.
  void transfer_to_writer();
  /// Sends the buffered text, before another attempt continues this one.
  void flush_text();
  /// Accepts this attempt as final: flushes the buffer and ends the stream.
  void finish();

 private:
  /// The end of the output that was forwarded verbatim.
  struct ForwardedPosition {
    std::size_t block_count = 0;
    std::size_t last_block_size = 0;
    std::int64_t next_sequence = 0;
  };

  Progress read_events();
  void emit_new_text();
  void forward_event(const dialect::StreamReader::Event& event);

  ClientStream& client_;
  const dialect::ResponseTransform& transform_;
  dialect::StreamReader reader_;
  ContinuationMerger* merger_;
  ReplyEmitter emitter_;
  bool verbatim_;
  std::string buffer_;
  bool buffering_calls_ = false;
  ForwardedPosition forwarded_;
};

}  // namespace tsugi::recovery
