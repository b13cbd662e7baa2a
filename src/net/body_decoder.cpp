#include "net/body_decoder.hpp"

#include <algorithm>
#include <new>
#include <optional>
#include <span>

#define ZLIB_CONST
#include <fmt/format.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "core/text.hpp"

namespace tsugi::net {

/// Decompressor for one format. A body may contain several concatenated frames.
class Decompressor {
 public:
  struct DecodeResult {
    std::size_t bytes_read = 0;
    std::size_t bytes_written = 0;
    bool frame_ended = false;
    /// Set if the input is malformed.
    std::optional<std::string_view> error;
  };

  Decompressor() = default;
  Decompressor(const Decompressor&) = delete;
  Decompressor& operator=(const Decompressor&) = delete;
  virtual ~Decompressor() = default;

  virtual std::string_view get_name() const = 0;
  virtual DecodeResult decode(std::string_view input, std::span<char> output) = 0;
};

namespace {

constexpr std::size_t decode_chunk_size = 65536;
/// 8 MiB, the maximum window size that RFC 9659 allows in HTTP.
constexpr int zstd_window_bits = 23;
/// Adding 16 selects the gzip wrapper.
constexpr int gzip_window_bits = MAX_WBITS + 16;

class GzipDecompressor final : public Decompressor {
 public:
  GzipDecompressor() {
    if (inflateInit2(&stream_, gzip_window_bits) != Z_OK) {
      throw std::bad_alloc{};
    }
  }
  ~GzipDecompressor() override { inflateEnd(&stream_); }

  std::string_view get_name() const override { return "gzip"; }

  DecodeResult decode(std::string_view input, std::span<char> output) override {
    stream_.next_in = reinterpret_cast<const Bytef*>(input.data());
    stream_.avail_in = static_cast<uInt>(input.size());
    stream_.next_out = reinterpret_cast<Bytef*>(output.data());
    stream_.avail_out = static_cast<uInt>(output.size());
    const int status = inflate(&stream_, Z_NO_FLUSH);
    DecodeResult result{.bytes_read = input.size() - stream_.avail_in,
                        .bytes_written = output.size() - stream_.avail_out,
                        .frame_ended = status == Z_STREAM_END};
    if (result.frame_ended) {
      inflateReset(&stream_);
    } else if (status != Z_OK && status != Z_BUF_ERROR) {
      result.error = stream_.msg != nullptr ? stream_.msg : zError(status);
    }
    return result;
  }

 private:
  z_stream stream_{};
};

class ZstdDecompressor final : public Decompressor {
 public:
  ZstdDecompressor() {
    if (context_ == nullptr) {
      throw std::bad_alloc{};
    }
    ZSTD_DCtx_setParameter(context_, ZSTD_d_windowLogMax, zstd_window_bits);
  }
  ~ZstdDecompressor() override { ZSTD_freeDCtx(context_); }

  std::string_view get_name() const override { return "zstd"; }

  DecodeResult decode(std::string_view input, std::span<char> output) override {
    ZSTD_inBuffer in{input.data(), input.size(), 0};
    ZSTD_outBuffer out{output.data(), output.size(), 0};
    const std::size_t status = ZSTD_decompressStream(context_, &out, &in);
    if (ZSTD_getErrorCode(status) == ZSTD_error_frameParameter_windowTooLarge) {
      return {.error = "its window is over 8 MiB"};
    }
    if (ZSTD_isError(status) != 0) {
      return {.error = ZSTD_getErrorName(status)};
    }
    return {.bytes_read = in.pos, .bytes_written = out.pos, .frame_ended = status == 0};
  }

 private:
  ZSTD_DCtx* context_ = ZSTD_createDCtx();
};

std::unique_ptr<Decompressor> make_decompressor(ContentCoding coding) {
  if (coding == ContentCoding::gzip) {
    return std::make_unique<GzipDecompressor>();
  }
  return std::make_unique<ZstdDecompressor>();
}

ContentCoding parse_coding_name(const std::string& name) {
  if (name == "gzip" || name == "x-gzip") {
    return ContentCoding::gzip;
  }
  if (name == "zstd") {
    return ContentCoding::zstd;
  }
  return name == "identity" ? ContentCoding::identity : ContentCoding::unsupported;
}

}  // namespace

ContentCoding parse_content_coding(Headers headers) {
  ContentCoding result = ContentCoding::identity;
  for (const Header& header : headers) {
    if (header.name != "content-encoding") {
      continue;
    }
    for (const std::string_view name : split(header.value, ',')) {
      if (const ContentCoding coding = parse_coding_name(to_lower(name)); coding != ContentCoding::identity) {
        result = result == ContentCoding::identity ? coding : ContentCoding::unsupported;
      }
    }
  }
  return result;
}

BodyDecoder::BodyDecoder(ContentCoding coding, std::size_t limit)
    : decompressor_(make_decompressor(coding)), limit_(limit) {}

BodyDecoder::~BodyDecoder() = default;

BodyDecoder::Result BodyDecoder::advance(std::string_view received, bool is_last) {
  bool has_pending_output = false;
  while (input_offset_ < received.size() || has_pending_output) {
    // One byte past `limit_` is enough to detect an oversized body.
    const std::size_t size = std::min(decode_chunk_size, limit_ - decoded_.size() + 1);
    const Decompressor::DecodeResult result = decompressor_->decode(
        received.substr(input_offset_, decode_chunk_size), decoded_.prepare(size).first(size));
    if (result.error) {
      return fail(*result.error);
    }
    input_offset_ += result.bytes_read;
    decoded_.commit(result.bytes_written);
    if (decoded_.size() > limit_) {
      return Result::too_large;
    }
    between_frames_ = result.frame_ended;
    has_pending_output = result.bytes_written == size && !result.frame_ended;
  }
  if (!is_last) {
    return Result::ok;
  }
  if (!between_frames_ && !received.empty()) {
    return fail("the input is truncated");
  }
  // Frees the decompression window before the request is served.
  decompressor_.reset();
  return Result::ok;
}

BodyDecoder::Result BodyDecoder::fail(std::string_view cause) {
  error_ = fmt::format("cannot be read as {}: {}", decompressor_->get_name(), cause);
  return Result::malformed;
}

}  // namespace tsugi::net
