#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "json/document.hpp"

namespace tsugi::json {

/// Text that is already JSON.
struct Raw {
  std::string_view bytes;
};

/// Appends JSON to a string and inserts the commas. It builds no tree, so spans of another document are
/// copied directly. Keys must be program literals; they are not escaped.
class Writer {
 public:
  explicit Writer(std::string& out) : out_(out) {}

  Writer& begin_object() { return open('{'); }
  Writer& begin_object(std::string_view name) { return add_key(name).open('{'); }
  Writer& end_object() { return close('}'); }
  Writer& begin_array() { return open('['); }
  Writer& begin_array(std::string_view name) { return add_key(name).open('['); }
  Writer& end_array() { return close(']'); }

  Writer& add_key(std::string_view name);

  Writer& add_value(Raw json);
  /// A missing value is written as null.
  Writer& add_value(Value json) { return add_value(Raw{json.exists() ? json.get_raw() : "null"}); }
  Writer& add_value(Escaped text);
  Writer& add_value(std::string_view unescaped);
  Writer& add_value(const char* unescaped) { return add_value(std::string_view{unescaped}); }
  Writer& add_value(std::nullptr_t) { return add_value(Raw{"null"}); }
  Writer& add_value(bool flag) { return add_value(Raw{flag ? "true" : "false"}); }
  Writer& add_value(double number);
  Writer& add_value(Tokens tokens) { return add_value(tokens.count()); }
  Writer& add_value(std::integral auto number) { return add_integer(static_cast<std::int64_t>(number)); }
  Writer& add_value(const std::vector<Value>& elements);

  /// Writes a string in chunks.
  Writer& begin_string() { return open('"'); }
  Writer& add_text(Escaped chunk);
  Writer& end_string() { return close('"'); }

  template <class T>
  Writer& add_member(std::string_view name, const T& content) {
    return add_key(name).add_value(content);
  }
  /// Writes nothing if `content` is absent.
  template <class T>
  Writer& add_member_if(std::string_view name, const std::optional<T>& content) {
    return content ? add_member(name, *content) : *this;
  }
  Writer& add_member_if(std::string_view name, Value content) {
    return content ? add_member(name, content) : *this;
  }
  Writer& add_member_if(std::string_view name, Escaped content) {
    return content.empty() ? *this : add_member(name, content);
  }

 private:
  Writer& open(char bracket);
  Writer& close(char bracket);
  Writer& add_integer(std::int64_t number);
  void add_separator();

  std::string& out_;
  bool needs_comma_ = false;
};

/// Returns `unescaped` as a quoted JSON string.
std::string quote(std::string_view unescaped);

}  // namespace tsugi::json
