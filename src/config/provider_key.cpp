#include <algorithm>
#include <memory>

#include <fmt/format.h>

#include "config/key_file.hpp"
#include "config/presets.hpp"
#include "config/sections.hpp"
#include "core/text.hpp"

namespace tsugi::config {
namespace {

/// Never empty.
std::vector<std::string> read_key_variables(const Table& table, const LoadContext& context) {
  constexpr std::string_view setting = "api_key_env";
  if (!table.has_list(setting)) {
    return {context.read_secret(table, setting, SecretScope::keys).value_or("")};
  }
  std::vector<std::string> keys;
  for (const std::string& variable : table.get_strings(setting).value_or(std::vector<std::string>{})) {
    std::string key = context.read_secret_variable(variable, table, setting, SecretScope::keys);
    if (!key.empty() && std::ranges::count(keys, key) > 0) {
      table.add_error(setting, "contains the same key twice");
    }
    keys.push_back(std::move(key));
  }
  if (keys.empty()) {
    table.add_error(setting, "must name at least one environment variable");
    keys.emplace_back();
  }
  return keys;
}

void read_key_file(const Table& table, const LoadContext& context, ProviderSpec& provider) {
  const auto path = context.read_path(table, "api_key_file");
  provider.keys = {""};
  if (!path || context.secret_scope < SecretScope::keys) {
    return;
  }
  try {
    provider.get_current_key = [file = std::make_shared<KeyFile>(*path)] {
      return file->get_key(KeyFile::Clock::now());
    };
  } catch (const SettingsError& error) {
    table.add_error("api_key_file", error.what());
  }
}

void read_default_key(const Table& table, const LoadContext& context, const Preset& preset,
                      ProviderSpec& provider) {
  if (preset.key_variable.empty()) {
    table.add_error("api_key_file", "is required: a file that contains an access token");
    return;
  }
  const bool is_required = context.secret_scope == SecretScope::keys;
  const std::string key{trim(is_required ? context.environment(preset.key_variable).value_or("") : "")};
  if (is_required && (key.empty() || !is_valid_header_value(key))) {
    table.add_error("api_key_env",
                    fmt::format("the environment variable {} has no valid key; set it, name another, "
                                "or forward each caller's key with callers_key = true",
                                preset.key_variable));
  }
  provider.keys = {key};
}

}  // namespace

void read_provider_key(const Table& table, const LoadContext& context, const Preset* preset,
                       ProviderSpec& provider) {
  std::string_view source;
  for (const std::string_view key : {"api_key_env", "api_key_file", "callers_key", "keyless"}) {
    const bool is_set = key.starts_with("api_key") ? table.has(key) : table.get_bool(key).value_or(false);
    if (is_set && !source.empty()) {
      table.add_error(key, fmt::format("cannot be set together with {}", source));
    } else if (is_set) {
      source = key;
    }
  }
  if (!source.empty() || table.has("keyless")) {
    provider.keyless = source == "keyless";
  }
  if (source == "api_key_env") {
    provider.keys = read_key_variables(table, context);
  } else if (source == "api_key_file") {
    read_key_file(table, context, provider);
  } else if (source.empty() && preset != nullptr && !preset->provider.keyless) {
    read_default_key(table, context, *preset, provider);
  }
}

}  // namespace tsugi::config
