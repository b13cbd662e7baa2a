#include "core/usage.hpp"

#include <algorithm>

namespace tsugi {

Usage& Usage::operator+=(const Usage& other) {
  input += other.input;
  cache_read += other.cache_read;
  cache_write += other.cache_write;
  cache_write_1h += other.cache_write_1h;
  output += other.output;
  reasoning += other.reasoning;
  return *this;
}

Money compute_cost(const Price& price, const Usage& usage) {
  constexpr __int128_t million = 1'000'000;
  // One million dollars, so that sums of clamped costs cannot overflow.
  constexpr __int128_t max_nanodollars = 1'000'000'000'000'000;
  const auto multiply = [](Tokens tokens, Money rate) { return __int128_t{tokens.count()} * rate.count(); };
  const TokenPrices& rates = price.get_rates(usage.get_total_input());
  const __int128_t total = multiply(usage.input, rates.input) + multiply(usage.cache_read, rates.cache_read) +
                           multiply(usage.cache_write, rates.cache_write) +
                           multiply(usage.cache_write_1h, rates.cache_write_1h) +
                           multiply(usage.output, rates.output);
  return Money{static_cast<std::int64_t>(std::min((total + million - 1) / million, max_nanodollars))};
}

}  // namespace tsugi
