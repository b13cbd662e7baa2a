#include <fmt/format.h>

#include "config/sections.hpp"

namespace tsugi::config {
namespace {

/// Returns the name of the first spend limit setting that applies to `model`; empty if there is none.
std::string find_applicable_limit(const ModelSpec& model, const Settings& settings) {
  if (settings.spend.limit || settings.spend.session_limit) {
    return settings.spend.limit ? "spend.daily_limit_usd" : "spend.session_limit_usd";
  }
  // The opening model serves every key, regardless of the key's allowed models.
  const bool is_opening_model = settings.opening && settings.opening->model->name == model.name;
  for (const ClientKey& key : settings.client_keys) {
    if ((key.limit || key.session_limit) && (is_opening_model || key.allows(model))) {
      return fmt::format("keys.{}.{}_limit_usd", key.name, key.limit ? "daily" : "session");
    }
  }
  return "";
}

void check_prices(const Table& root, const ModelMap& models, const Settings& settings) {
  for (const auto& [model_name, model] : models) {
    const std::string limit = find_applicable_limit(model, settings);
    for (const ModelSpec& member : model.get_deployments()) {
      if (!member.price && !limit.empty()) {
        root.get_table("models")
            .get_table(model_name)
            .add_error(
                "price",
                fmt::format("is required, since {} applies to this model and the catalog has no "
                            "price for {}; a free model has price = {{ input = 0, output = 0 }}",
                            limit,
                            model.deployments.empty() ? "it" : "its deployment " + member.deployment.name));
      }
    }
  }
}

}  // namespace

void read_spend(const Table& root, Settings& settings) {
  const Table table = root.get_table("spend");
  SpendSettings& spend = settings.spend;
  spend.limit = table.get_dollars("daily_limit_usd");
  spend.session_limit = table.get_dollars("session_limit_usd");
  assign(spend.extra_reserve, table.get_dollars("extra_reserve_usd"));
  if (const auto zone = table.get_string("timezone")) {
    if (const auto calendar = Calendar::from_zone(*zone)) {
      spend.calendar = *calendar;
    } else {
      table.add_error("timezone", R"(must be a zone that this system's tzdata has, such as "Asia/Tokyo")");
    }
  }
  check_prices(root, settings.models, settings);
  check_prices(root, settings.implied_models, settings);
}

}  // namespace tsugi::config
