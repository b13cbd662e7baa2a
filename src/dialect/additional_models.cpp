#include "dialect/additional_models.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "dialect/pricing_mode.hpp"

namespace tsugi::dialect {
namespace {

/// `entry` is an id or an object with `model`. Adds every duplicate `model`: the provider may use any.
void add_entry(json::Value entry, AdditionalModel model, std::vector<AdditionalModel>& models) {
  constexpr std::int64_t max_counted_calls = 1'000;
  model.max_output = entry[entry["max_tokens"] ? "max_tokens" : "max_completion_tokens"].get_tokens();
  model.mode = read_pricing_mode(entry, false);
  model.max_calls =
      std::clamp<std::int64_t>(entry["max_uses"].get_integer().value_or(1), 1, max_counted_calls);
  const std::size_t initial_count = models.size();
  for (const json::Value member : entry) {
    if (member.has_key("model") && models.size() <= max_additional_models) {
      models.emplace_back(model).id = member.get_string();
    }
  }
  if (models.size() == initial_count && models.size() <= max_additional_models) {
    models.emplace_back(model).id = entry.get_string();
  }
}

bool is_advisor(json::Value tool) {
  return contains(tool["type"].get_string(), "advisor");
}

}  // namespace

std::vector<AdditionalModel> read_additional_models(const Request& request) {
  std::vector<AdditionalModel> models;
  for (const std::string_view field : {"models", "fallbacks", "preset"}) {
    const json::Value value = request.get_shallow_root()[field];
    if (value && !value.is_array()) {
      models.push_back({.field = field});
      continue;
    }
    for (const json::Value entry : value) {
      add_entry(entry, {.field = field}, models);
    }
  }
  if (request.get_features().hosted_tools &&
      std::ranges::any_of(request.get_shallow_root()["tools"], is_advisor)) {
    const json::Document tools(request.get_shallow_root()["tools"].get_raw(), {.depth = 3});
    for (const json::Value tool : tools.get_root()) {
      if (is_advisor(tool)) {
        add_entry(tool["parameters"].is_object() ? tool["parameters"] : tool,
                  {.field = "tools", .is_advisor = true}, models);
      }
    }
  }
  return models;
}

}  // namespace tsugi::dialect
