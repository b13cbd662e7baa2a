#pragma once

#include <string_view>

#include "core/text.hpp"

namespace tsugi::config {

constexpr bool has_wildcard(std::string_view name) {
  return contains(name, "*");
}

/// Each `*` in `pattern` matches any run of characters, possibly empty. Takes linear time.
bool matches_pattern(std::string_view pattern, std::string_view name);
/// Whether some name matches both `first` and `second`.
bool has_common_match(std::string_view first, std::string_view second);

}  // namespace tsugi::config
