#include "core/billing.hpp"

#include <algorithm>
#include <cmath>

namespace tsugi {

PricingMode PricingMode::merge_defaults(const PricingMode& defaults) const {
  return {.tier = tier ? tier : defaults.tier,
          .fast_mode = fast_mode ? fast_mode : defaults.fast_mode,
          .us_inference = us_inference ? us_inference : defaults.us_inference};
}

double PriceFactors::get_factor(const PricingMode& mode) const {
  const double tier_factors[] = {1, flex, priority, ultrafast};
  return tier_factors[static_cast<std::size_t>(mode.tier.value_or(ServiceTier::standard))] *
         (mode.fast_mode.value_or(false) ? fast_mode : 1) *
         (mode.us_inference.value_or(false) ? us_inference : 1);
}

Money scale_money(Money amount, double factor) {
  // Ten million dollars, so that sums of clamped amounts cannot overflow.
  constexpr double max_nanodollars = 1e16;
  // Keeps binary rounding from turning an exact product into the next integer.
  constexpr double tolerance = 1e-3;
  const double product = std::min(static_cast<double>(amount.count()) * factor, max_nanodollars);
  return Money{std::llround(std::ceil(product - tolerance))};
}

Money compute_tool_cost(const ToolFees& fees, const ToolUsage& usage) {
  const Price image_price{.rates = {.input = fees.image_input, .output = fees.image_output}};
  return scale_money(fees.web_search, static_cast<double>(usage.web_searches)) +
         scale_money(fees.file_search, static_cast<double>(usage.file_searches)) +
         scale_money(fees.code_session, static_cast<double>(usage.code_sessions)) +
         compute_cost(image_price, {.input = usage.image_input, .output = usage.image_output});
}

}  // namespace tsugi
