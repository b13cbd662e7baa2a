#pragma once

#include <optional>

#include "core/units.hpp"

namespace tsugi {

/// Tokens as they are billed. The four input counts do not overlap.
struct Usage {
  Tokens input;
  Tokens cache_read;
  Tokens cache_write;
  Tokens cache_write_1h;
  /// Includes `reasoning`.
  Tokens output;
  Tokens reasoning;

  Tokens get_total_input() const { return input + cache_read + cache_write + cache_write_1h; }
  Usage& operator+=(const Usage& other);
  bool operator==(const Usage&) const = default;
};

/// Prices per million tokens.
struct TokenPrices {
  Money input;
  Money output;
  Money cache_read;
  Money cache_write;
  Money cache_write_1h;
};

struct Price {
  /// Prices for all tokens of a request whose input exceeds `threshold`.
  struct LongContext {
    Tokens threshold;
    TokenPrices rates;
  };

  TokenPrices rates;
  std::optional<LongContext> long_context;

  const TokenPrices& get_rates(Tokens input) const {
    return long_context && input > long_context->threshold ? long_context->rates : rates;
  }
};

/// Rounds up, so that the sum over many small calls is never below the billed amount.
Money compute_cost(const Price& price, const Usage& usage);

}  // namespace tsugi
