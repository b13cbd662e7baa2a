#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "core/headers.hpp"
#include "net/buffer.hpp"

namespace tsugi::net {

enum class ContentCoding : std::uint8_t { identity, gzip, zstd, unsupported };

/// Parses the `content-encoding` headers. Stacked codings are `unsupported`.
ContentCoding parse_content_coding(Headers headers);

class Decompressor;

/// Decompresses one body incrementally.
class BodyDecoder {
 public:
  enum class Result : std::uint8_t { ok, too_large, malformed };

  /// `coding` is gzip or zstd. `limit` is the maximum decoded size.
  BodyDecoder(ContentCoding coding, std::size_t limit);
  ~BodyDecoder();

  /// `received` is the entire body so far; `is_last` marks the end of input.
  Result advance(std::string_view received, bool is_last);
  /// Like `advance`, but `bytes` holds only new input.
  Result append(std::string_view bytes, bool is_last) {
    input_offset_ = 0;
    return advance(bytes, is_last);
  }
  void clear_decoded() { decoded_.clear(); }

  /// `body_padding` readable bytes follow.
  std::string_view get_decoded() const { return decoded_.view(); }
  /// The cause of a `malformed` result.
  const std::string& get_error() const { return error_; }

 private:
  Result fail(std::string_view cause);

  std::unique_ptr<Decompressor> decompressor_;
  Buffer decoded_;
  std::string error_;
  std::size_t limit_;
  std::size_t input_offset_ = 0;
  bool between_frames_ = false;
};

}  // namespace tsugi::net
