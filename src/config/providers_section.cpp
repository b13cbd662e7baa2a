#include <algorithm>

#include <fmt/format.h>
#include <re2/re2.h>

#include "config/address.hpp"
#include "config/presets.hpp"
#include "config/sections.hpp"
#include "config/suggest.hpp"
#include "core/text.hpp"

namespace tsugi::config {
namespace {

/// Error messages omit header values, which may be secrets.
void read_headers(const Table& table, ProviderSpec& provider) {
  constexpr auto reserved = make_names("host", "content-length", "transfer-encoding", "content-encoding",
                                       "accept-encoding", "connection", "upgrade", "expect", "te");
  for (const std::string& key : table.get_keys()) {
    const std::string field = to_lower(key);
    const std::string value = table.get_string(key).value_or("");
    if (!RE2::FullMatch(field, "[-a-z0-9!#$%&'*+.^_`|~]+")) {
      table.add_error(key, "is not a header name");
    } else if (std::ranges::count(reserved, field) > 0) {
      table.add_error(key, "is a header that only tsugi may set");
    } else if (std::ranges::any_of(provider.headers,
                                   [&](const auto& header) { return header.first == field; })) {
      table.add_error(key, "is a duplicate header");
    } else if (!is_valid_header_value(value)) {
      table.add_error(key, "must be printable ASCII on one line");
    }
    provider.headers.emplace_back(field, value);
  }
}

/// A table with both `dialect` and `base_url` uses no preset, regardless of its name.
const Preset* select_preset(const std::string& provider_name, const Table& table) {
  if (const auto preset_name = table.get_string("preset")) {
    table.check_one_of("preset", *preset_name, get_keys(get_presets()));
    return find_preset(*preset_name);
  }
  if (table.has("dialect") && table.has("base_url")) {
    return nullptr;
  }
  const Preset* preset = find_preset(provider_name);
  if (preset == nullptr && !table.has("dialect") && !table.has("base_url")) {
    table.add_error("preset", fmt::format("no preset is named \"{}\"{}", provider_name,
                                          format_suggestion(provider_name, get_keys(get_presets()))));
  }
  return preset;
}

std::vector<Dialect> read_dialects(const Table& table, const Preset* preset) {
  const auto dialect = (preset == nullptr ? table.require("dialect") : table).get_enum<Dialect>("dialect");
  return preset != nullptr && !dialect ? preset->dialects : std::vector{dialect.value_or(Dialect::chat)};
}

ProviderSpec& add_provider_variant(Settings& settings, const ProviderSpec& provider, Dialect dialect) {
  ProviderSpec& variant = settings.providers.emplace_back(provider);
  variant.dialect = dialect;
  settings.provider_variants[provider.name].push_back(&variant);
  return variant;
}

void read_provider(const std::string& provider_name, const Table& table, const LoadContext& context,
                   Settings& settings) {
  const Preset* preset = select_preset(provider_name, table);
  ProviderSpec provider = preset != nullptr ? preset->provider : ProviderSpec{};
  provider.name = provider_name;
  provider.endpoint = read_base_url(table, preset);
  read_ca_file(table, context, "needs an https:// base_url", provider.endpoint.origin);
  read_provider_traits(table, provider);
  read_provider_key(table, context, preset, provider);
  read_headers(table.get_table("headers"), provider);
  for (const Dialect dialect : read_dialects(table, preset)) {
    std::string& path = add_provider_variant(settings, provider, dialect).endpoint.path;
    if (dialect != Dialect::messages) {
      if (provider.model_in_path) {
        table.add_error("model_in_path", "needs the messages dialect");
      }
    } else if (preset != nullptr) {
      path = get_messages_base_path(path, *preset);
    } else if (path == "/v1") {
      table.add_error("base_url", "must not end in /v1 for the messages dialect, which adds /v1/messages");
    }
  }
}

/// These providers use the caller's key; the environment is not read.
void add_default_providers(Settings& settings) {
  for (const char* preset_name : {"openai", "anthropic"}) {
    const Preset& preset = get_presets().at(preset_name);
    for (const Dialect dialect : preset.dialects) {
      add_provider_variant(settings, preset.provider, dialect).endpoint = *parse_base_url(preset.base_url);
    }
  }
}

}  // namespace

void read_providers(const Table& root, const LoadContext& context, Settings& settings) {
  for (const auto& [provider_name, table] : root.get_named_tables("providers")) {
    read_provider(provider_name, table, context, settings);
  }
  if (settings.providers.empty() && root.get_table("models").get_keys().empty()) {
    add_default_providers(settings);
  }
}

}  // namespace tsugi::config
