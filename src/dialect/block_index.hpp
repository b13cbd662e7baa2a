#pragma once

#include <memory>
#include <string>
#include <unordered_map>

#include "dialect/reply.hpp"

namespace tsugi::dialect {

/// Finds the block that a stream event refers to, in amortized constant time. Each function returns the last
/// match, or null. A block's position and item id must not change between calls.
class BlockIndex {
 public:
  Block* find_by_position(Reply& reply, int position);
  Block* find_tool_call(Reply& reply, int position);
  Block* find_by_item_id(Reply& reply, std::string_view item_id);

 private:
  struct Tables {
    std::unordered_map<int, std::size_t> by_position;
    std::unordered_map<int, std::size_t> tool_calls;
    std::unordered_map<std::string, std::size_t> by_item_id;
    std::size_t indexed_count = 0;
  };

  template <class Key, class Predicate>
  Block* find_block(Reply& reply, std::unordered_map<Key, std::size_t> Tables::* table, const Key& key,
                    Predicate matches);

  /// Null until the reply has more than `unindexed_count` blocks.
  std::unique_ptr<Tables> tables_;
};

}  // namespace tsugi::dialect
