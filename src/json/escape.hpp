#pragma once

#include <string>
#include <string_view>

namespace tsugi::json {

/// The escaped content of a JSON string, without quotes. Text is translated between dialects in this form,
/// undecoded. Concatenating two values concatenates their text.
struct Escaped {
  std::string_view bytes;

  bool empty() const { return bytes.empty(); }
};

/// Returns the JSON string content for `unescaped`. Invalid UTF-8 becomes U+FFFD.
std::string escape(std::string_view unescaped);

/// Lone surrogates, which occur in real histories and which simdjson rejects, become U+FFFD.
std::string unescape(Escaped text);

bool equals(Escaped text, std::string_view unescaped);

}  // namespace tsugi::json
