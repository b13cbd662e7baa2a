#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <string_view>

namespace tsugi {

/// An enum for which an ADL overload `get_names(Enum)` returns the names in enumerator order.
template <class Enum>
concept NamedEnum = requires(Enum value) { get_names(value); };

template <NamedEnum Enum>
constexpr std::string_view name(Enum value) {
  return get_names(value)[static_cast<std::size_t>(value)];
}

template <NamedEnum Enum>
constexpr std::optional<Enum> from_name(std::string_view text) {
  constexpr auto names = get_names(Enum{});
  const auto match = std::ranges::find(names, text);
  return match == names.end() ? std::nullopt : std::optional{static_cast<Enum>(match - names.begin())};
}

template <NamedEnum Enum>
inline constexpr std::size_t enum_count = get_names(Enum{}).size();

template <class... Text>
constexpr auto make_names(Text... text) {
  return std::array<std::string_view, sizeof...(Text)>{text...};
}

}  // namespace tsugi
