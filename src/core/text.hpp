#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tsugi {

constexpr bool is_space(char c) {
  return c == ' ' || c == '\t' || c == '\n' || c == '\r';
}

constexpr char to_lower_ascii(char c) {
  return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
}

constexpr std::string_view trim_end(std::string_view text) {
  while (!text.empty() && is_space(text.back())) {
    text.remove_suffix(1);
  }
  return text;
}

constexpr std::string_view trim_start(std::string_view text) {
  while (!text.empty() && is_space(text.front())) {
    text.remove_prefix(1);
  }
  return text;
}

constexpr std::string_view trim(std::string_view text) {
  return trim_end(trim_start(text));
}

constexpr std::string_view strip_bom(std::string_view text) {
  return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
}

constexpr bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// Splits `text` at `separator`, trims the fields and omits empty ones.
std::vector<std::string_view> split(std::string_view text, char separator);

std::string to_lower(std::string_view text);

/// Parses all of `text` as a decimal integer.
std::optional<std::int64_t> parse_integer(std::string_view text);

/// Return at most `max_bytes` from the start or end of `text`, split at a UTF-8 character boundary.
std::string_view get_utf8_prefix(std::string_view text, std::size_t max_bytes);
std::string_view get_utf8_suffix(std::string_view text, std::size_t max_bytes);

/// Removes and returns the first code point of `text`, which must be non-empty, well-formed UTF-8.
char32_t consume_utf8_code_point(std::string_view& text);

/// Encodes `%` and each byte outside printable ASCII as `%XX`, for use in a header or log line.
std::string percent_encode(std::string_view text);

}  // namespace tsugi
