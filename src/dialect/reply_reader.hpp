#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "dialect/codec.hpp"
#include "dialect/framing/sse.hpp"

namespace tsugi::dialect {

inline constexpr std::size_t max_event_size = std::size_t{32} << 20;

/// Whether `body` is an event stream. Inspects the bytes, since servers mislabel `Content-Type`.
bool is_event_stream(std::string_view body);

/// Parses a non-streaming reply. `stop` is unset if `body` is not a valid reply.
Reply parse_reply(const DialectCodec& codec, std::string_view body, const json::ParseOptions& options = {});

/// Parses a stream into a `Reply` incrementally, from chunks of any size.
class StreamReader {
 public:
  struct Event {
    EventKind kind;
    std::string_view raw;
    std::string_view name;
    /// Missing for a comment, and for `[DONE]`.
    json::Value data;
  };

  explicit StreamReader(const DialectCodec& codec) : codec_(&codec) {}

  /// `bytes` must stay valid until `read_next` returns nullopt.
  void feed(std::string_view bytes) { splitter_.feed(bytes); }
  /// Signals EOF. Some servers omit the last blank line, so one more event may follow.
  void feed_end();
  /// Valid until the next call. Returns nullopt after an error, a malformed event or the final event.
  std::optional<Event> read_next();

  bool is_finished() const { return reply_.ended || failed_; }
  const Reply& get_reply() const { return reply_; }
  Reply& get_reply() { return reply_; }
  /// Returns the bytes used by the reply and the incomplete event.
  std::size_t get_buffered_size() const;

 private:
  EventKind parse_event(const SseEvent& event);

  const DialectCodec* codec_;
  SseSplitter splitter_;
  json::Document document_;
  json::Value data_;
  Reply reply_;
  BlockIndex block_index_;
  bool failed_ = false;
};

/// Parses a fully buffered stream.
Reply read_stream(const DialectCodec& codec, std::string_view body);

}  // namespace tsugi::dialect
