#include "core/text.hpp"

#include <algorithm>
#include <charconv>

#include <boost/nowide/utf/utf.hpp>
#include <fmt/format.h>

namespace tsugi {

using Utf8 = boost::nowide::utf::utf_traits<char>;

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> fields;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find(separator), text.size());
    if (const std::string_view field = trim(text.substr(0, end)); !field.empty()) {
      fields.push_back(field);
    }
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return fields;
}

std::string to_lower(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), to_lower_ascii);
  return lower;
}

std::optional<std::int64_t> parse_integer(std::string_view text) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc{} && end == text.data() + text.size() ? std::optional{value} : std::nullopt;
}

std::string_view get_utf8_prefix(std::string_view text, std::size_t max_bytes) {
  while (max_bytes > 0 && max_bytes < text.size() && Utf8::is_trail(text[max_bytes])) {
    --max_bytes;
  }
  return text.substr(0, max_bytes);
}

std::string_view get_utf8_suffix(std::string_view text, std::size_t max_bytes) {
  std::size_t start = text.size() - std::min(max_bytes, text.size());
  while (start < text.size() && Utf8::is_trail(text[start])) {
    ++start;
  }
  return text.substr(start);
}

char32_t consume_utf8_code_point(std::string_view& text) {
  const char* next = text.data();
  const char32_t code_point = Utf8::decode_valid(next);
  text.remove_prefix(next - text.data());
  return code_point;
}

std::string percent_encode(std::string_view text) {
  std::string encoded;
  encoded.reserve(text.size());
  for (const char c : text) {
    if (c >= ' ' && c <= '~' && c != '%') {
      encoded += c;
    } else {
      encoded += fmt::format("%{:02X}", static_cast<unsigned char>(c));
    }
  }
  return encoded;
}

}  // namespace tsugi
