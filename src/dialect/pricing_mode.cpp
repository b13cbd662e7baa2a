#include "dialect/pricing_mode.hpp"

#include <algorithm>

namespace tsugi::dialect {
namespace {

std::optional<ServiceTier> read_tier(json::Value tier) {
  if (tier.get_escaped().empty() || tier == "auto") {
    return std::nullopt;
  }
  if (tier == "priority" || tier == "fast") {
    return ServiceTier::priority;
  }
  if (tier == "ultrafast") {
    return ServiceTier::ultrafast;
  }
  return tier == "flex" ? ServiceTier::flex : ServiceTier::standard;
}

std::optional<bool> read_flag(json::Value value, std::string_view true_value) {
  return value.is_string() ? std::optional{value == true_value} : std::nullopt;
}

}  // namespace

PricingMode read_pricing_mode(json::Value object, bool reads_tier) {
  PricingMode mode;
  for (const json::Value member : object) {
    if (reads_tier && member.has_key("service_tier")) {
      mode.tier = read_tier(member);
    } else if (member.has_key("speed")) {
      mode.fast_mode = read_flag(member, "fast");
    } else if (member.has_key("inference_geo")) {
      mode.us_inference = read_flag(member, "us");
    }
  }
  return mode;
}

void read_reported_charges(json::Value usage, BillingDetails& billing) {
  constexpr double ticks_per_dollar = 1e10;
  double cost_usd = 0;
  for (const json::Value member : usage) {
    if (member.has_key("cost") || member.has_key("estimated_cost")) {
      // With the user's own provider key, OpenRouter's `cost` is only its fee.
      const double upstream_usd =
          usage["is_byok"].is_true()
              ? usage["cost_details"]["upstream_inference_cost"].get_number().value_or(0)
              : 0;
      cost_usd =
          std::max(cost_usd, (member.is_object() ? member["total_cost"] : member).get_number().value_or(0) +
                                 upstream_usd);
    } else if (member.has_key("cost_in_usd_ticks")) {
      cost_usd = std::max(cost_usd, member.get_number().value_or(0) / ticks_per_dollar);
    } else if (member.has_key("server_tool_use") || member.has_key("server_tool_use_details")) {
      billing.tools.web_searches = std::max(
          billing.tools.web_searches, member["web_search_requests"].get_tokens().value_or(Tokens{}).count());
    }
  }
  if (cost_usd > 0) {
    billing.reported_cost = scale_money(from_dollars(1), cost_usd);
  }
}

}  // namespace tsugi::dialect
