#include "dialect/reply.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "json/document.hpp"

namespace tsugi::dialect {

bool Reply::has_block(BlockKind kind) const {
  return std::ranges::find(blocks, kind, &Block::kind) != blocks.end();
}

bool Reply::has_text() const {
  return std::ranges::any_of(
      blocks, [](const Block& block) { return block.kind == BlockKind::text && !block.text.empty(); });
}

std::string Reply::get_text() const {
  std::string joined;
  for (const Block& block : blocks) {
    if (block.kind == BlockKind::text) {
      joined += block.text;
    }
  }
  return json::unescape({joined});
}

std::size_t Reply::get_output_size() const {
  std::size_t size = 0;
  for (const Block& block : blocks) {
    size += block.text.size() + block.name.size();
  }
  return size;
}

Block& Reply::add_block(Block block) {
  ++progress_count;
  return has_too_many_blocks() ? blocks.back() = std::move(block) : blocks.emplace_back(std::move(block));
}

bool has_later_output(const Block& block, const Reply& reply) {
  return block.kind == BlockKind::text && &block < &reply.blocks[reply.last_text_index];
}

EventKind record_append(Reply& reply, const Block& block, bool has_grown) {
  reply.progress_count += has_grown ? 1 : 0;
  if (block.kind == BlockKind::tool_call) {
    return EventKind::tool_input;
  }
  if (has_grown) {
    reply.last_text_index = std::max<std::size_t>(reply.last_text_index, &block - reply.blocks.data());
  }
  return has_grown || block.kind == BlockKind::native ? EventKind::output : EventKind::structure;
}

std::string decode_arguments(const Block& call) {
  std::string arguments = json::unescape({call.text});
  return trim(arguments).empty() ? "{}" : arguments;
}

bool is_truncated_call(const Block& block) {
  return block.kind == BlockKind::tool_call && !block.freeform && !json::is_valid(decode_arguments(block));
}

}  // namespace tsugi::dialect
