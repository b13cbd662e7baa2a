#include "recovery/classifier/embedded_object.hpp"

#include <array>
#include <utility>

#include <re2/re2.h>

#include "recovery/classifier/pattern_compiler.hpp"

namespace tsugi::recovery {
namespace {

/// Consumes the string literal at the start of `text` and appends it to `json` in JSON syntax.
void convert_string_literal(std::string_view& text, std::string& json) {
  const char quote = text.front();
  text.remove_prefix(1);
  json += '"';
  while (!text.empty()) {
    char next = text.front();
    text.remove_prefix(1);
    if (next == quote) {
      break;
    }
    if (next == '\\' && !text.empty()) {
      next = text.front();
      text.remove_prefix(1);
      if (next != '\'' && next != 'x') {
        json += '\\';
      }
    } else if (next == '"' || next == '\\') {
      json += '\\';
    }
    json += static_cast<unsigned char>(next) < ' ' ? ' ' : next;
  }
  json += '"';
}

/// Consumes one Python constant, or else one character.
void convert_python_token(std::string_view& text, std::string& json) {
  using Replacement = std::pair<std::string_view, std::string_view>;
  static constexpr std::array replacements{Replacement{"None", "null"}, Replacement{"True", "true"},
                                           Replacement{"False", "false"}, Replacement{",)", ""}};
  for (const auto& [python, json_literal] : replacements) {
    if (text.starts_with(python)) {
      json += json_literal;
      text.remove_prefix(json_literal.empty() ? 1 : python.size());
      return;
    }
  }
  json += text.front();
  text.remove_prefix(1);
}

}  // namespace

std::optional<EmbeddedObject> find_embedded_object(std::string_view text) {
  static const RE2 object_start{R"(((?:\[\s*)?\{\s*["'][\w@-]+["']\s*:))", RE2::Latin1};
  re2::StringPiece match;
  if (!RE2::PartialMatch(to_re2_view(text), object_start, &match)) {
    return std::nullopt;
  }
  EmbeddedObject object;
  object.prefix = text.substr(0, static_cast<std::size_t>(match.data() - text.data()));
  text.remove_prefix(object.prefix.size());
  std::string closing_brackets;
  do {
    const char next = text.front();
    if (next == '"' || next == '\'') {
      convert_string_literal(text, object.json);
    } else if (next == '{' || next == '[' || next == '(') {
      object.json += next == '{' ? '{' : '[';
      closing_brackets += next == '{' ? '}' : ']';
      text.remove_prefix(1);
    } else if (next == '}' || next == ']' || next == ')') {
      object.json += closing_brackets.back();
      closing_brackets.pop_back();
      text.remove_prefix(1);
    } else {
      convert_python_token(text, object.json);
    }
  } while (!text.empty() && !closing_brackets.empty());
  object.json.append(closing_brackets.rbegin(), closing_brackets.rend());
  object.suffix = text;
  return object;
}

}  // namespace tsugi::recovery
