#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "config/table.hpp"
#include "core/model.hpp"

namespace tsugi::config {

/// The model properties that one table sets. Presets, quirks and `[models]` use the same keys.
class ModelTraits {
 public:
  ModelTraits() = default;
  explicit ModelTraits(const Table& table);

  /// Overwrites only the fields that the table set.
  void apply_to(ModelSpec& model) const;

 private:
  std::vector<std::pair<bool ModelSpec::*, bool>> capabilities_;
  std::optional<Reasoning> reasoning_;
  std::optional<std::vector<Effort>> efforts_;
  std::optional<MaxTokensField> max_tokens_field_;
  std::optional<Tokens> max_image_tokens_;
  std::vector<std::pair<double PriceFactors::*, double>> price_factors_;
  std::vector<std::pair<Money ToolFees::*, Money>> tool_fees_;
};

/// The settings key and field of each model capability.
inline constexpr auto model_capabilities = std::to_array<std::pair<std::string_view, bool ModelSpec::*>>({
    {"tools", &ModelSpec::tools},
    {"images", &ModelSpec::images},
    {"documents", &ModelSpec::documents},
    {"structured_output", &ModelSpec::structured_output},
    {"forced_tools", &ModelSpec::forced_tools},
    {"chat_tools_with_reasoning", &ModelSpec::chat_tools_with_reasoning},
    {"sampling", &ModelSpec::sampling},
    {"prefill", &ModelSpec::prefill},
    {"buffered", &ModelSpec::buffered},
    {"budget_caps_reasoning", &ModelSpec::max_tokens_caps_reasoning},
});

/// Reads the keys that presets and `[providers]` share.
void read_provider_traits(const Table& table, ProviderSpec& provider);

}  // namespace tsugi::config
