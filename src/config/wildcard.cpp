#include "config/wildcard.hpp"

#include <cstring>

namespace tsugi::config {
namespace {

std::string_view get_literal_prefix(std::string_view pattern) {
  return pattern.substr(0, pattern.find('*'));
}

std::string_view get_literal_suffix(std::string_view pattern) {
  return pattern.substr(pattern.rfind('*') + 1);
}

}  // namespace

bool matches_pattern(std::string_view pattern, std::string_view name) {
  if (!has_wildcard(pattern)) {
    return pattern == name;
  }
  const std::string_view prefix = get_literal_prefix(pattern);
  if (!name.starts_with(prefix)) {
    return false;
  }
  name.remove_prefix(prefix.size());
  pattern.remove_prefix(prefix.size() + 1);
  // The leftmost occurrence of each inner literal leaves the longest remainder, so there is no backtracking.
  while (has_wildcard(pattern)) {
    const std::string_view literal = get_literal_prefix(pattern);
    // Unlike `string_view::find`, `memmem` is linear in the worst case.
    const auto* match =
        static_cast<const char*>(memmem(name.data(), name.size(), literal.data(), literal.size()));
    if (match == nullptr) {
      return false;
    }
    name.remove_prefix(match - name.data() + literal.size());
    pattern.remove_prefix(literal.size() + 1);
  }
  return name.ends_with(pattern);
}

bool has_common_match(std::string_view first, std::string_view second) {
  if (!has_wildcard(first) || !has_wildcard(second)) {
    return matches_pattern(first, second) || matches_pattern(second, first);
  }
  return (first.starts_with(get_literal_prefix(second)) || second.starts_with(get_literal_prefix(first))) &&
         (first.ends_with(get_literal_suffix(second)) || second.ends_with(get_literal_suffix(first)));
}

}  // namespace tsugi::config
