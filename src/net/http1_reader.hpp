#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/headers.hpp"
#include "net/buffer.hpp"
#include "net/stream.hpp"

namespace tsugi::net {

/// The fields of a parsed message that own no memory.
struct ParseState {
  std::string_view method;
  std::string_view target;
  int status = 0;
  std::optional<std::uint64_t> content_length;
  bool http_1_0 = false;
  bool keep_alive = false;
  bool started = false;
  bool head_done = false;
  bool done = false;
};

/// A partly or fully parsed HTTP message. The views are valid once the head is complete or has failed.
struct ParsedMessage : ParseState {
  std::vector<Header> headers;
  /// Without chunked framing. The caller may consume bytes between calls to `advance`.
  Buffer body;
};

/// Parses consecutive HTTP/1 messages from a stream. Holds no socket buffer between reads.
class Http1Reader {
 public:
  enum class MessageType : std::uint8_t { request, response, response_to_head };
  enum class ReadStatus : std::uint8_t { ok, would_block, closed, malformed, head_too_large };

  explicit Http1Reader(std::size_t max_head_size);
  ~Http1Reader();

  /// Discards the previous message and keeps the bytes that followed it.
  void begin(MessageType type);
  /// Parses buffered bytes, or else performs one read. An error is returned on the call after the last valid
  /// bytes.
  ReadStatus advance(Stream& stream);
  /// Buffers input after a complete message, up to `max_head_size`. Returns false if the peer has closed.
  bool read_ahead(Stream& stream);

  ParsedMessage& get_message() { return message_; }
  const ParsedMessage& get_message() const { return message_; }
  bool has_unparsed() const { return !unparsed_.empty(); }
  /// Bytes of `content-length` not yet received.
  std::uint64_t get_remaining_body_size() const { return remaining_body_size_; }
  /// The cause of a `malformed` status.
  const std::string& get_error() const { return error_; }

 private:
  template <bool IsRequest>
  class Parser;
  struct Parsers;

  std::span<char> prepare_body_buffer();
  void consume_input(std::string_view bytes);
  void parse_unparsed();
  std::size_t parse(std::string_view bytes);
  void finish_head();
  ReadStatus handle_end_of_input(IoStatus status);

  ParsedMessage message_;
  /// The method, the target, and each header name and value, concatenated.
  Buffer head_;
  Buffer unparsed_;
  std::unique_ptr<Parsers> parsers_;
  std::string error_;
  std::size_t max_head_size_;
  std::size_t head_size_ = 0;
  std::uint64_t remaining_body_size_ = 0;
  MessageType message_type_ = MessageType::request;
  std::optional<ReadStatus> failure_;
  bool unparsed_is_new_ = false;
};

/// "Not Found"; empty for a status with no registered phrase.
std::string_view get_reason_phrase(int status);

/// Thread-local buffer; its contents must be consumed before the thread runs other work.
std::span<char> get_scratch_buffer();

}  // namespace tsugi::net
