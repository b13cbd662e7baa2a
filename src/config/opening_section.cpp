#include <algorithm>

#include <fmt/format.h>

#include "config/sections.hpp"
#include "config/wildcard.hpp"

namespace tsugi::config {
namespace {

constexpr int max_opening_calls = 1'000'000;

/// `model` may be a pattern's prototype.
bool is_requestable(const ModelSpec& model, const Settings& settings) {
  const auto overlaps_pattern = [&](const std::string& entry) {
    return has_wildcard(model.name) && has_common_match(entry, model.name);
  };
  return settings.client_keys.empty() || std::ranges::any_of(settings.client_keys, [&](const ClientKey& key) {
           return key.allows(model) || std::ranges::any_of(*key.models, overlaps_pattern);
         });
}

void check_opening_key(const Table& table, const ModelSpec& opening_model, const Settings& settings) {
  for (const ModelSpec* requested : settings.list_model_tables()) {
    if (is_requestable(*requested, settings) && !check_has_key(table, "model", opening_model, *requested)) {
      return;
    }
  }
  if (settings.has_models()) {
    return;
  }
  for (const ProviderSpec& provider : settings.providers) {
    const ModelSpec placeholder{.name = provider.name + "/MODEL", .provider = &provider};
    if (is_requestable(placeholder, settings) && !check_has_key(table, "model", opening_model, placeholder)) {
      return;
    }
  }
}

}  // namespace

void read_opening(const Table& root, Settings& settings) {
  const Table table = root.get_table("session_opening");
  if (!table.exists()) {
    return;
  }
  const auto model_name = table.require("model").get_string("model");
  const ModelSpec* model = model_name ? resolve_model(table, "model", *model_name, settings) : nullptr;
  if (model != nullptr) {
    check_opening_key(table, *model, settings);
    settings.opening_model = *model;
  }
  for_each_spec(settings.opening_model, [&](ModelSpec& spec) { read_timeouts(table, spec.timeouts); });
  SessionOpening& opening = settings.opening.emplace(SessionOpening{.model = &settings.opening_model});
  assign(opening.call_count, table.get_int("calls", 0, max_opening_calls));
  assign(opening.expose_model_name, table.get_bool("disclose"));
  assign(opening.require_session, table.get_bool("require_session"));
}

}  // namespace tsugi::config
