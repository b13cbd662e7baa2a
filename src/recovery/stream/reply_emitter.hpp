#pragma once

#include <cstddef>

#include "dialect/response_transform.hpp"
#include "recovery/stream/client_stream.hpp"

namespace tsugi::recovery {

/// Writes a growing reply to the client as generated stream events. Tool calls and later blocks are deferred
/// until `finish`.
class ReplyEmitter {
 public:
  ReplyEmitter(ClientStream& client, const dialect::ResponseTransform& transform)
      : client_(client), transform_(transform) {}

  /// For a reply in the client's dialect that starts with all the output already sent.
  explicit ReplyEmitter(ClientStream& client);

  /// Marks the blocks before `block_index`, and `sent_size` bytes of that block, as sent.
  void seek(std::size_t block_index, std::size_t sent_size) {
    block_index_ = block_index;
    sent_size_ = sent_size;
  }

  /// Sends the new text of `reply`.
  void advance(const dialect::Reply& reply);
  /// Like `advance`, for a reply that has ended. Closes a complete last reasoning block.
  void flush(const dialect::Reply& reply);
  /// Sends the remaining output, and ends the stream.
  void finish(const dialect::Reply& reply);

 private:
  void begin_stream(const dialect::Reply& reply);
  /// Sends every block before `end`, and leaves the last open. If `may_grow`, defers an incomplete character.
  void emit_blocks(const dialect::Reply& reply, std::size_t end, bool may_grow);
  void close_block(const dialect::Block& block);

  ClientStream& client_;
  const dialect::ResponseTransform& transform_;
  /// The current block, and its bytes already sent.
  std::size_t block_index_ = 0;
  std::size_t sent_size_ = 0;
  /// `advance` has scanned the blocks before this index, and none of them is a tool call.
  std::size_t scanned_end_ = 0;
};

}  // namespace tsugi::recovery
