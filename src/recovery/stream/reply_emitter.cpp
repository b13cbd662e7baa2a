#include "recovery/stream/reply_emitter.hpp"

#include "recovery/stream/partial_reply.hpp"

namespace tsugi::recovery {
namespace {

using dialect::Block;
using dialect::BlockKind;

const dialect::ResponseTransform identity_transform;

bool is_streamable(const Block& block, const dialect::ResponseTransform& transform) {
  return is_forwarded(block, transform) && block.kind != BlockKind::tool_call &&
         block.kind != BlockKind::native && !block.text.empty();
}

}  // namespace

ReplyEmitter::ReplyEmitter(ClientStream& client) : client_(client), transform_(identity_transform) {
  const dialect::StreamWriter& writer = client.get_writer();
  const std::vector<Block>& sent = writer.get_sent_reply().blocks;
  const bool is_open = writer.has_open_block() && !sent.back().text.empty();
  seek(sent.size() - (is_open ? 1 : 0), is_open ? sent.back().text.size() : 0);
}

void ReplyEmitter::flush(const dialect::Reply& reply) {
  advance(reply);
  if (sent_size_ > 0 && reply.blocks[block_index_].kind == BlockKind::thinking &&
      reply.blocks[block_index_].complete) {
    close_block(reply.blocks[block_index_]);
    seek(block_index_ + 1, 0);
  }
}

void ReplyEmitter::advance(const dialect::Reply& reply) {
  std::size_t end = 0;
  const auto check_block = [&](std::size_t index) {
    const Block& block = reply.blocks[index];
    if (index >= block_index_ && is_streamable(block, transform_) &&
        block.text.size() > count_incomplete_char_bytes(block.text)) {
      end = std::max(end, index + 1);
    }
  };
  // Of the blocks already scanned, only these can have unsent text.
  for (const std::size_t index : {block_index_, reply.last_text_index, scanned_end_ - 1}) {
    if (index < std::min(scanned_end_, reply.blocks.size())) {
      check_block(index);
    }
  }
  for (scanned_end_ = std::max(scanned_end_, block_index_);
       scanned_end_ < reply.blocks.size() && reply.blocks[scanned_end_].kind != BlockKind::tool_call;
       ++scanned_end_) {
    check_block(scanned_end_);
  }
  if (end > 0) {
    begin_stream(reply);
    emit_blocks(reply, end, true);
  }
}

void ReplyEmitter::finish(const dialect::Reply& reply) {
  begin_stream(reply);
  emit_blocks(reply, reply.blocks.size(), false);
  if (sent_size_ > 0 && reply.blocks[block_index_].kind == BlockKind::thinking) {
    close_block(reply.blocks[block_index_]);
  }
  client_.get_writer().finish(transform_metadata(reply, transform_));
}

void ReplyEmitter::begin_stream(const dialect::Reply& reply) {
  client_.commit();
  if (!client_.get_writer().has_begun()) {
    client_.get_writer().begin(transform_metadata(reply, transform_));
  }
}

void ReplyEmitter::emit_blocks(const dialect::Reply& reply, std::size_t end, bool may_grow) {
  dialect::StreamWriter& writer = client_.get_writer();
  for (; block_index_ < end; ++block_index_, sent_size_ = 0) {
    const Block& block = reply.blocks[block_index_];
    if (!is_streamable(block, transform_)) {
      for (const Block& transformed : block.kind == BlockKind::text
                                          ? std::vector<Block>{}
                                          : apply_transform(block, block_index_, transform_)) {
        writer.write_complete_block(transformed);
      }
      continue;
    }
    if (sent_size_ == 0) {
      writer.open_block(apply_transform(block, block_index_, transform_).back());
    }
    std::string_view delta = std::string_view{block.text}.substr(sent_size_);
    delta.remove_suffix(may_grow && block_index_ + 1 == end ? count_incomplete_char_bytes(delta) : 0);
    writer.append({delta});
    sent_size_ += delta.size();
    if (block_index_ + 1 == end) {
      return;
    }
    close_block(block);
  }
}

void ReplyEmitter::close_block(const Block& block) {
  client_.get_writer().close_block(&apply_transform(block, block_index_, transform_).back());
}

}  // namespace tsugi::recovery
