#include "dialect/block_index.hpp"

namespace tsugi::dialect {
namespace {

/// The newest blocks are searched linearly.
constexpr std::size_t unindexed_count = 16;

}  // namespace

template <class Key, class Predicate>
Block* BlockIndex::find_block(Reply& reply, std::unordered_map<Key, std::size_t> Tables::* table,
                              const Key& key, Predicate matches) {
  std::vector<Block>& blocks = reply.blocks;
  const std::size_t indexed_end = blocks.size() - std::min(blocks.size(), unindexed_count);
  for (std::size_t index = blocks.size(); index > indexed_end; --index) {
    if (matches(blocks[index - 1])) {
      return &blocks[index - 1];
    }
  }
  if (indexed_end == 0) {
    return nullptr;
  }
  if (!tables_) {
    tables_ = std::make_unique<Tables>();
  }
  for (std::size_t& index = tables_->indexed_count; index < indexed_end; ++index) {
    const Block& block = blocks[index];
    tables_->by_position[block.position] = index;
    tables_->by_item_id[block.item_id] = index;
    if (block.kind == BlockKind::tool_call) {
      tables_->tool_calls[block.position] = index;
    }
  }
  const auto it = ((*tables_).*table).find(key);
  return it == ((*tables_).*table).end() ? nullptr : &blocks[it->second];
}

Block* BlockIndex::find_by_position(Reply& reply, int position) {
  return find_block(reply, &Tables::by_position, position,
                    [=](const Block& block) { return block.position == position; });
}

Block* BlockIndex::find_tool_call(Reply& reply, int position) {
  return find_block(reply, &Tables::tool_calls, position, [=](const Block& block) {
    return block.kind == BlockKind::tool_call && block.position == position;
  });
}

Block* BlockIndex::find_by_item_id(Reply& reply, std::string_view item_id) {
  return find_block(reply, &Tables::by_item_id, std::string(item_id),
                    [=](const Block& block) { return block.item_id == item_id; });
}

}  // namespace tsugi::dialect
