#pragma once

#include <chrono>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tsugi {

/// An integer tagged with a unit, so that different units cannot be mixed.
template <class Unit>
class Quantity {
 public:
  constexpr Quantity() = default;
  constexpr explicit Quantity(std::int64_t count) : count_(count) {}

  constexpr std::int64_t count() const { return count_; }
  constexpr auto operator<=>(const Quantity&) const = default;

  constexpr Quantity& operator+=(Quantity other) { return *this = *this + other; }
  constexpr Quantity& operator-=(Quantity other) { return *this = *this - other; }
  friend constexpr Quantity operator+(Quantity a, Quantity b) { return Quantity{a.count_ + b.count_}; }
  friend constexpr Quantity operator-(Quantity a, Quantity b) { return Quantity{a.count_ - b.count_}; }
  friend constexpr Quantity operator*(Quantity a, std::int64_t factor) { return Quantity{a.count_ * factor}; }
  friend constexpr Quantity operator/(Quantity a, std::int64_t divisor) {
    return Quantity{a.count_ / divisor};
  }

 private:
  std::int64_t count_ = 0;
};

using Tokens = Quantity<struct TokenUnit>;
/// Billionths of a US dollar.
using Money = Quantity<struct NanodollarUnit>;
using Duration = std::chrono::milliseconds;
using WallTime = std::chrono::sys_time<Duration>;
/// A calendar day in the operator's time zone.
using Day = std::chrono::sys_days;

/// External token counts are clamped to this, so that their sums and costs cannot overflow.
inline constexpr Tokens max_token_count{1'000'000'000'000};

/// Returns the minimum of the present values.
constexpr std::optional<Tokens> min_optional(std::optional<Tokens> a, std::optional<Tokens> b) {
  return !a || (b && *b < *a) ? b : a;
}

Money from_dollars(double amount);
double to_dollars(Money amount);

/// "$1.50" or "$0.000412": two decimals, or up to six for an amount below $1.
std::string to_string(Money amount);
/// "203,800".
std::string to_string(Tokens tokens);
/// "250ms", "1.5s" or "9m": the inverse of `parse_duration`.
std::string to_string(Duration duration);

/// One or more numbers, each with a unit of `ms`, `s`, `m` or `h`: "1.5s", "1m26.4s". Rounds up, and
/// saturates at ten years.
std::optional<Duration> parse_duration(std::string_view text);

WallTime get_wall_time();

}  // namespace tsugi
