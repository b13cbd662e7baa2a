#include "config/price.hpp"

#include <cmath>

#include "config/sections.hpp"

namespace tsugi::config {
namespace {

constexpr double max_token_price = 100'000;

std::optional<PriceOverride::Rates> read_rates(const Table& table) {
  if (!table.exists()) {
    return std::nullopt;
  }
  const auto read_rate = [&](std::string_view key) { return table.get_dollars(key, max_token_price); };
  return PriceOverride::Rates{.input = read_rate("input"),
                              .output = read_rate("output"),
                              .cache_read = read_rate("cache_read"),
                              .cache_write = read_rate("cache_write"),
                              .cache_write_1h = read_rate("cache_write_1h")};
}

/// Scales `defaults` by the ratios of the input and output prices of `to` to those of `from`.
TokenPrices scale_prices(const TokenPrices& defaults, const TokenPrices& from, const TokenPrices& to) {
  const auto scale = [&](Money rate, Money TokenPrices::* base) {
    const auto to_double = [](Money amount) { return static_cast<double>(amount.count()); };
    return from.*base == Money{}
               ? to.*base
               : Money{std::llround(to_double(rate) / to_double(from.*base) * to_double(to.*base))};
  };
  return {.input = scale(defaults.input, &TokenPrices::input),
          .output = scale(defaults.output, &TokenPrices::output),
          .cache_read = scale(defaults.cache_read, &TokenPrices::input),
          .cache_write = scale(defaults.cache_write, &TokenPrices::input),
          .cache_write_1h = scale(defaults.cache_write_1h, &TokenPrices::input)};
}

TokenPrices apply_rates(const PriceOverride::Rates& overrides, const std::optional<TokenPrices>& defaults) {
  TokenPrices rates = defaults.value_or(TokenPrices{});
  assign(rates.input, overrides.input);
  assign(rates.output, overrides.output);
  if (defaults) {
    rates = scale_prices(*defaults, *defaults, rates);
  } else {
    // These defaults are upper estimates.
    rates.cache_read = rates.input;
    rates.cache_write = rates.input * 5 / 4;
    rates.cache_write_1h = rates.input * 2;
  }
  assign(rates.cache_read, overrides.cache_read);
  assign(rates.cache_write, overrides.cache_write);
  assign(rates.cache_write_1h, overrides.cache_write_1h);
  return rates;
}

}  // namespace

PriceOverride::PriceOverride(const Table& table)
    : rates_(read_rates(table)),
      long_context_rates_(read_rates(table.get_table("long_context"))),
      long_context_threshold_(table.get_table("long_context").get_tokens("above")) {}

std::optional<Price> PriceOverride::apply_to(const std::optional<Price>& defaults) const {
  if (!rates_) {
    return defaults;
  }
  Price price{.rates = apply_rates(*rates_, defaults ? std::optional{defaults->rates} : std::nullopt)};
  auto& tier = price.long_context;
  if (defaults && defaults->long_context) {
    tier = defaults->long_context;
    tier->rates = scale_prices(tier->rates, defaults->rates, price.rates);
  }
  if (long_context_rates_) {
    tier = Price::LongContext{
        .threshold = long_context_threshold_.value_or(tier ? tier->threshold : Tokens{}),
        .rates = apply_rates(*long_context_rates_, tier ? std::optional{tier->rates} : std::nullopt)};
  }
  return price;
}

std::optional<Price> read_price(const Table& table, const std::optional<Price>& defaults) {
  if (table.exists() && !defaults) {
    table.require("input").require("output");
  }
  if (const Table tier = table.get_table("long_context");
      tier.exists() && !(defaults && defaults->long_context)) {
    tier.require("above").require("input").require("output");
  }
  return PriceOverride(table).apply_to(defaults);
}

}  // namespace tsugi::config
