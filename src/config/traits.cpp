#include "config/traits.hpp"

namespace tsugi::config {
namespace {

constexpr auto price_factor_keys = std::to_array<std::pair<std::string_view, double PriceFactors::*>>({
    {"flex", &PriceFactors::flex},
    {"priority", &PriceFactors::priority},
    {"ultrafast", &PriceFactors::ultrafast},
    {"fast_mode", &PriceFactors::fast_mode},
    {"us_inference", &PriceFactors::us_inference},
    {"audio_input", &PriceFactors::audio_input},
});

constexpr auto tool_fee_keys = std::to_array<std::pair<std::string_view, Money ToolFees::*>>({
    {"web_search", &ToolFees::web_search},
    {"file_search", &ToolFees::file_search},
    {"code_session", &ToolFees::code_session},
    {"image_input", &ToolFees::image_input},
    {"image_output", &ToolFees::image_output},
});

}  // namespace

ModelTraits::ModelTraits(const Table& table)
    : reasoning_(table.get_enum<Reasoning>("reasoning")),
      efforts_(table.get_enums<Effort>("efforts")),
      max_tokens_field_(table.get_enum<MaxTokensField>("budget_field")),
      max_image_tokens_(table.get_tokens("max_image_tokens")) {
  const Table factors = table.get_table("price_factors");
  for (const auto& [key, field] : price_factor_keys) {
    if (const auto factor = factors.get_number(key, 0, 100)) {
      price_factors_.emplace_back(field, *factor);
    }
  }
  const Table fees = table.get_table("tool_fees");
  for (const auto& [key, field] : tool_fee_keys) {
    if (const auto fee = fees.get_dollars(key, 100'000)) {
      tool_fees_.emplace_back(field, *fee);
    }
  }
  for (const auto& [key, field] : model_capabilities) {
    if (const auto is_supported = table.get_bool(key)) {
      capabilities_.emplace_back(field, *is_supported);
    }
  }
}

void ModelTraits::apply_to(ModelSpec& model) const {
  for (const auto& [field, is_supported] : capabilities_) {
    model.*field = is_supported;
  }
  assign(model.reasoning, reasoning_);
  assign(model.efforts, efforts_);
  assign(model.max_tokens_field, max_tokens_field_);
  assign(model.max_image_tokens, max_image_tokens_);
  for (const auto& [field, factor] : price_factors_) {
    model.price_factors.*field = factor;
  }
  for (const auto& [field, fee] : tool_fees_) {
    model.tool_fees.*field = fee;
  }
}

void read_provider_traits(const Table& table, ProviderSpec& provider) {
  assign(provider.key_header, table.get_enum<KeyHeader>("key_header"));
  assign(provider.idempotent, table.get_bool("idempotent"));
  assign(provider.supports_stream_options, table.get_bool("takes_stream_options"));
  assign(provider.prefill_flags, table.get_bool("prefill_flags"));
  assign(provider.requires_call_signatures, table.get_bool("signs_calls"));
  assign(provider.short_call_ids, table.get_bool("short_call_ids"));
  assign(provider.model_in_path, table.get_bool("model_in_path"));
  assign(provider.account_surcharges, table.get_bool("account_surcharges"));
}

}  // namespace tsugi::config
