#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/usage.hpp"

namespace tsugi {

enum class ServiceTier : std::uint8_t { standard, flex, priority, ultrafast };

/// The options that scale a call's token prices. Each is absent if the request or reply omits it.
struct PricingMode {
  std::optional<ServiceTier> tier;
  std::optional<bool> fast_mode;
  std::optional<bool> us_inference;

  /// Returns this mode, with each absent option taken from `defaults`.
  PricingMode merge_defaults(const PricingMode& defaults) const;
};

/// Multipliers of a model's token prices.
struct PriceFactors {
  double flex = 1;
  double priority = 2;
  /// No price is published, so this is an overestimate.
  double ultrafast = 6;
  double fast_mode = 2;
  double us_inference = 1.1;
  /// Multiplies the input price of audio tokens.
  double audio_input = 1;

  double get_factor(const PricingMode& mode) const;
};

/// The prices of hosted tools, in addition to the token cost.
struct ToolFees {
  Money web_search{10'000'000};
  Money file_search{2'500'000};
  Money code_session{30'000'000};
  /// Per million tokens of the image generation tool.
  Money image_input{10'000'000'000};
  Money image_output{40'000'000'000};
};

struct ToolUsage {
  std::int64_t web_searches = 0;
  std::int64_t file_searches = 0;
  std::int64_t code_sessions = 0;
  Tokens image_input;
  Tokens image_output;
};

/// One model call that the provider made while it served a request.
struct Iteration {
  /// Empty for the requested model.
  std::string model_id;
  Usage usage;
};

/// Billing data of a reply other than its token totals.
struct BillingDetails {
  PricingMode mode;
  ToolUsage tools;
  /// The part of the input that is audio.
  Tokens audio_input;
  std::optional<Money> reported_cost;
  /// If not empty, their usage sums to the reply's usage.
  std::vector<Iteration> iterations;
};

/// Returns `amount` times `factor`, rounded up.
Money scale_money(Money amount, double factor);

Money compute_tool_cost(const ToolFees& fees, const ToolUsage& usage);

}  // namespace tsugi
