#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <re2/re2.h>

namespace tsugi::recovery {

/// Some RE2 builds have no implicit conversion from `std::string_view`.
inline re2::StringPiece to_re2_view(std::string_view text) {
  return {text.data(), text.size()};
}

/// Converts to lower case and removes URLs, boilerplate, quotation marks and thousands separators, as the
/// built-in patterns expect.
std::string normalize_message(std::string_view message_text);

/// Converts to lower-case words: `RateLimitReached` and `rate_limit_reached` become "rate limit reached".
std::string normalize_codes(std::string_view codes);

/// Compiles a built-in pattern: RE2 over bytes with three extensions. `<NAME>` expands a `PatternMacro`, `~`
/// matches any text within one sentence, and `#name#` captures a number.
std::unique_ptr<const RE2> compile_pattern(std::string_view pattern);

/// Compiles the pattern of each row of `table`.
std::vector<std::unique_ptr<const RE2>> compile_patterns(const auto& table, auto get_pattern) {
  std::vector<std::unique_ptr<const RE2>> compiled;
  for (const auto& row : table) {
    compiled.push_back(compile_pattern(std::invoke(get_pattern, row)));
  }
  return compiled;
}

}  // namespace tsugi::recovery
