#include "net/header_block.hpp"

#include <algorithm>
#include <array>

#include <fmt/format.h>

namespace tsugi::net {
namespace {

constexpr std::size_t initial_header_capacity = 512;

constexpr auto token_bytes = [] {
  std::array<bool, 256> table{};
  for (int c = '!'; c <= '~'; ++c) {
    table[c] = std::string_view{"\"(),/:;<=>?@[\\]{}"}.find(static_cast<char>(c)) == std::string_view::npos;
  }
  return table;
}();

bool is_token(std::string_view name) {
  return !name.empty() && std::ranges::all_of(name, [](unsigned char c) { return token_bytes[c]; });
}

}  // namespace

void HeaderBlock::add(std::string_view name, std::string_view value) {
  if (!is_token(name)) {
    return;
  }
  if (text_.empty()) {
    text_.reserve(initial_header_capacity);
  }
  const std::size_t start = text_.size();
  text_.resize(start + name.size() + value.size() + 4);
  char* out = std::ranges::copy(name, text_.data() + start).out;
  out = std::copy_n(": ", 2, out);
  out = std::ranges::transform(value, out, [](char c) {
          return c == '\r' || c == '\n' || c == '\0' ? ' ' : c;
        }).out;
  std::copy_n("\r\n", 2, out);
}

void HeaderBlock::add(std::string_view name, std::int64_t value) {
  const fmt::format_int digits{value};
  add(name, std::string_view{digits.data(), digits.size()});
}

}  // namespace tsugi::net
