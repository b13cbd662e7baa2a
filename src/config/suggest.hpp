#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tsugi::config {

/// Returns the suffix of an unknown-name error: `; did you mean "x"?` if a name in `known` is similar,
/// otherwise the list of names. Empty if `known` is empty.
std::string format_suggestion(std::string_view unknown, std::span<const std::string_view> known);

template <class Map>
std::vector<std::string_view> get_keys(const Map& map) {
  std::vector<std::string_view> keys;
  keys.reserve(map.size());
  for (const auto& [key, value] : map) {
    keys.emplace_back(key);
  }
  return keys;
}

}  // namespace tsugi::config
