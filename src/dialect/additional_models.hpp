#pragma once

#include <string>
#include <vector>

#include "core/billing.hpp"
#include "dialect/request.hpp"

namespace tsugi::dialect {

inline constexpr std::size_t max_additional_models = 16;

/// A model, other than the requested one, that a request allows the provider to run.
struct AdditionalModel {
  /// The request field that allows it.
  std::string_view field;
  /// Empty if the provider chooses.
  std::string id;
  /// If unset, the request's max output tokens apply.
  std::optional<Tokens> max_output;
  PricingMode mode;
  /// Called by the requested model instead of replacing it.
  bool is_advisor = false;
  std::int64_t max_calls = 1;
};

/// Reads `models`, `fallbacks`, `preset` and advisor tools. Stops at one more than `max_additional_models`.
std::vector<AdditionalModel> read_additional_models(const Request& request);

}  // namespace tsugi::dialect
