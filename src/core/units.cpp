#include "core/units.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <utility>

#include <fmt/format.h>

namespace tsugi {
namespace {

constexpr double nanos_per_dollar = 1e9;
constexpr double max_duration_ms = 1e13;
/// Ten years. A steady clock counts nanoseconds, so a deadline overflows at 292 years.
constexpr double saturation_ms = 3.15e11;
// "ms" precedes "m" so that it is matched first.
constexpr std::array<std::pair<std::string_view, double>, 4> duration_units{
    {{"ms", 1}, {"s", 1'000}, {"m", 60'000}, {"h", 3'600'000}}};

}  // namespace

Money from_dollars(double amount) {
  return Money{std::llround(amount * nanos_per_dollar)};
}

double to_dollars(Money amount) {
  return static_cast<double>(amount.count()) / nanos_per_dollar;
}

std::string to_string(Money amount) {
  const double value = to_dollars(amount);
  std::string text = fmt::format("${:.{}f}", value, std::abs(value) < 1 ? 6 : 2);
  while (text.back() == '0' && text[text.size() - 3] != '.') {
    text.pop_back();
  }
  return text;
}

std::string to_string(Tokens tokens) {
  std::string text = std::to_string(tokens.count());
  const std::size_t first_digit = tokens < Tokens{} ? 1 : 0;
  for (std::size_t index = text.size(); index > first_digit + 3;) {
    index -= 3;
    text.insert(index, ",");
  }
  return text;
}

std::string to_string(Duration duration) {
  using namespace std::chrono_literals;
  if (duration >= 1h && duration % 1h == 0ms) {
    return fmt::format("{}h", duration / 1h);
  }
  if (duration >= 1min && duration % 1min == 0ms) {
    return fmt::format("{}m", duration / 1min);
  }
  if (duration >= 1s || duration == 0ms) {
    return fmt::format("{}s", duration / 1.0s);
  }
  return fmt::format("{}ms", duration.count());
}

std::optional<Duration> parse_duration(std::string_view text) {
  double total_ms = 0;
  do {
    double amount = 0;
    const auto [end, error] =
        std::from_chars(text.data(), text.data() + text.size(), amount, std::chars_format::fixed);
    text.remove_prefix(end - text.data());
    const auto* unit =
        std::ranges::find_if(duration_units, [&](const auto& row) { return text.starts_with(row.first); });
    if (error != std::errc{} || !std::isfinite(amount) || amount < 0 || unit == duration_units.end()) {
      return std::nullopt;
    }
    text.remove_prefix(unit->first.size());
    total_ms += amount * unit->second;
  } while (!text.empty());
  if (total_ms > max_duration_ms) {
    return std::nullopt;
  }
  // The epsilon prevents floating-point error from rounding 11.054s up to 11,055 ms.
  return Duration{static_cast<std::int64_t>(std::ceil(std::min(total_ms, saturation_ms) - 1e-6))};
}

WallTime get_wall_time() {
  return std::chrono::floor<Duration>(std::chrono::system_clock::now());
}

}  // namespace tsugi
