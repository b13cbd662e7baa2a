#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "config/traits.hpp"
#include "core/model.hpp"

namespace tsugi::config {

/// A row of data/presets.toml.
struct Preset {
  /// Has no endpoint and no keys.
  ProviderSpec provider;
  /// May contain `{resource}`, `{region}` and `{project}`.
  std::string base_url;
  std::vector<Dialect> dialects;
  std::string messages_path;
  /// Empty if the provider has no default API key variable.
  std::string key_variable;
  /// Empty for a self-hosted server, whose model names are arbitrary.
  std::string catalog;
  ModelTraits models;
};

const std::map<std::string, Preset, std::less<>>& get_presets();
/// Null if there is none.
const Preset* find_preset(std::string_view name);

/// Returns the embedded file `name` of the data directory; empty if there is none.
std::string_view get_data_file(std::string_view name);

}  // namespace tsugi::config
