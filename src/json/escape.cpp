#include "json/escape.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <iterator>

#include <boost/json/serializer.hpp>
#include <boost/nowide/utf/convert.hpp>
#include <simdjson.h>

namespace tsugi::json {
namespace {

namespace utf = boost::nowide::utf;

constexpr char32_t replacement_character = 0xFFFD;
constexpr std::size_t unicode_escape_length = 6;

/// The UTF-16 unit of a `\uXXXX` at the start of `text`.
char32_t parse_utf16_unit(std::string_view text) {
  unsigned unit = 0;
  const bool is_complete =
      text.size() >= unicode_escape_length && text.starts_with("\\u") &&
      std::from_chars(text.begin() + 2, text.begin() + unicode_escape_length, unit, 16).ptr ==
          text.begin() + unicode_escape_length;
  return is_complete ? unit : replacement_character;
}

/// Consumes one `\uXXXX` escape or surrogate pair from the start of `text`.
char32_t consume_code_point(std::string_view& text) {
  using Utf16 = utf::utf_traits<char16_t>;
  const auto first = static_cast<std::uint16_t>(parse_utf16_unit(text));
  text.remove_prefix(std::min(unicode_escape_length, text.size()));
  if (Utf16::is_first_surrogate(first)) {
    if (const auto second = static_cast<std::uint16_t>(parse_utf16_unit(text));
        Utf16::is_second_surrogate(second)) {
      text.remove_prefix(unicode_escape_length);
      return Utf16::combine_surrogate(first, second);
    }
  }
  return utf::is_valid_codepoint(first) ? first : replacement_character;
}

}  // namespace

std::string escape(std::string_view unescaped) {
  if (!simdjson::validate_utf8(unescaped)) {
    return escape(utf::convert_string<char>(unescaped.begin(), unescaped.end()));
  }
  boost::json::serializer serializer;
  serializer.reset(boost::json::string_view{unescaped.data(), unescaped.size()});
  std::string quoted;
  std::array<char, 4096> chunk;
  while (!serializer.done()) {
    const auto output = serializer.read(chunk.data(), chunk.size());
    quoted.append(output.data(), output.size());
  }
  quoted.pop_back();
  quoted.erase(0, 1);
  return quoted;
}

std::string unescape(Escaped text) {
  constexpr std::string_view escape_letters = "bfnrt";
  constexpr std::string_view controls = "\b\f\n\r\t";
  std::string unescaped;
  unescaped.reserve(text.bytes.size());
  std::string_view rest = text.bytes;
  while (true) {
    const std::size_t backslash = rest.find('\\');
    unescaped += rest.substr(0, backslash);
    if (backslash == std::string_view::npos || backslash + 1 == rest.size()) {
      return unescaped;
    }
    rest.remove_prefix(backslash);
    if (rest[1] == 'u') {
      utf::utf_traits<char>::encode(consume_code_point(rest), std::back_inserter(unescaped));
    } else {
      const std::size_t escape_index = escape_letters.find(rest[1]);
      unescaped += escape_index == std::string_view::npos ? rest[1] : controls[escape_index];
      rest.remove_prefix(2);
    }
  }
}

bool equals(Escaped text, std::string_view unescaped) {
  // An escape sequence is longer than its decoded bytes, by a factor of at most 6.
  if (text.bytes.size() < unescaped.size() || text.bytes.size() > unescaped.size() * unicode_escape_length) {
    return false;
  }
  return text.bytes.find('\\') == std::string_view::npos ? text.bytes == unescaped
                                                         : unescape(text) == unescaped;
}

}  // namespace tsugi::json
