#include "json/writer.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

namespace tsugi::json {

void Writer::add_separator() {
  if (std::exchange(needs_comma_, true)) {
    out_ += ',';
  }
}

Writer& Writer::open(char bracket) {
  add_separator();
  out_ += bracket;
  needs_comma_ = false;
  return *this;
}

Writer& Writer::close(char bracket) {
  out_ += bracket;
  needs_comma_ = true;
  return *this;
}

Writer& Writer::add_key(std::string_view name) {
  add_value(Escaped{name});
  out_ += ':';
  needs_comma_ = false;
  return *this;
}

Writer& Writer::add_value(Raw json) {
  add_separator();
  out_ += json.bytes;
  return *this;
}

Writer& Writer::add_text(Escaped chunk) {
  out_ += chunk.bytes;
  return *this;
}

Writer& Writer::add_value(Escaped text) {
  return begin_string().add_text(text).end_string();
}

Writer& Writer::add_value(const std::vector<Value>& elements) {
  begin_array();
  for (const Value element : elements) {
    add_value(element);
  }
  return end_array();
}

Writer& Writer::add_value(std::string_view unescaped) {
  const bool literal =
      std::ranges::all_of(unescaped, [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; });
  return literal ? add_value(Escaped{unescaped}) : add_value(Escaped{escape(unescaped)});
}

Writer& Writer::add_value(double number) {
  return add_value(Raw{fmt::to_string(number)});
}

Writer& Writer::add_integer(std::int64_t number) {
  const fmt::format_int digits(number);
  return add_value(Raw{{digits.data(), digits.size()}});
}

std::string quote(std::string_view unescaped) {
  std::string quoted;
  Writer(quoted).add_value(unescaped);
  return quoted;
}

}  // namespace tsugi::json
