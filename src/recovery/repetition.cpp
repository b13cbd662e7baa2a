#include "recovery/repetition.hpp"

#include <algorithm>
#include <string_view>

namespace tsugi::recovery {

bool ends_in_repetition(const dialect::Reply& reply) {
  // Large enough to exclude a line of dashes or a table of zeros.
  constexpr std::size_t min_tail_size = 1'500;
  constexpr std::size_t max_tail_size = 8'000;
  constexpr std::size_t min_repetitions = 4;
  if (reply.blocks.empty() || reply.blocks.back().text.size() < min_tail_size) {
    return false;
  }
  const std::string_view text = reply.blocks.back().text;
  const std::size_t length = std::clamp(text.size() / 2, min_tail_size, max_tail_size);
  const std::string_view tail = text.substr(text.size() - length);
  for (std::size_t period = 1; period <= length / min_repetitions; ++period) {
    if (tail.substr(period) == tail.substr(0, length - period)) {
      return true;
    }
  }
  return false;
}

}  // namespace tsugi::recovery
