#pragma once

#include <memory>
#include <string>

#include "dialect/codec.hpp"
#include "dialect/stream_writer.hpp"

namespace tsugi::recovery {

/// The single stream that a client receives across all attempts.
class ClientStream {
 public:
  struct StreamOptions {
    /// Chat sends a usage chunk only if the client requested it.
    bool include_usage = true;
    /// Nothing is sent until the reply is complete.
    bool buffered = false;
  };

  ClientStream(const dialect::DialectCodec& codec, StreamOptions options)
      : codec_(codec), options_(options) {}
  ClientStream(const ClientStream&) = delete;
  ClientStream& operator=(const ClientStream&) = delete;

  const dialect::DialectCodec& get_codec() const { return codec_; }
  bool includes_usage() const { return options_.include_usage; }
  bool is_buffered() const { return options_.buffered; }

  /// Bytes pending for the client. The caller sends and clears them.
  std::string& get_output() { return output_; }
  /// Appends events that tsugi generates to the output buffer.
  dialect::StreamWriter& get_writer();
  /// The writer has started or adopted the stream, so no verbatim provider events can follow.
  bool is_writer_active() const { return writer_ && writer_->has_begun(); }

  /// Output has been released, so its attempt can no longer be retried transparently.
  bool is_committed() const { return committed_; }
  void commit() { committed_ = true; }

  void write_keep_alive() { get_writer().write_keep_alive(committed_ || is_writer_active()); }

 private:
  const dialect::DialectCodec& codec_;
  StreamOptions options_;
  bool committed_ = false;
  std::string output_;
  std::unique_ptr<dialect::StreamWriter> writer_;
};

}  // namespace tsugi::recovery
