#include <algorithm>

#include <fmt/format.h>
#include <re2/re2.h>

#include "config/sections.hpp"
#include "config/wildcard.hpp"

namespace tsugi::config {
namespace {

/// Each key must identify exactly one client.
void check_unique(const Table& table, const Digest& secret, const Settings& settings) {
  const auto duplicate = std::ranges::find(settings.client_keys, secret, &ClientKey::secret);
  if (duplicate != settings.client_keys.end()) {
    table.add_error("key_env", fmt::format("has the same key as keys.{}", duplicate->name));
  } else if (settings.operator_key == secret) {
    table.add_error("key_env", "has the same key as server.operator_key_env");
  }
}

bool matches_any_model(std::string_view entry, const Settings& settings) {
  return settings.find_qualifying_provider(entry) != nullptr ||
         std::ranges::any_of(settings.models,
                             [&](const auto& listed) { return matches_key_entry(entry, listed.second); }) ||
         std::ranges::any_of(settings.model_patterns, [&](const ModelPattern& pattern) {
           return has_common_match(entry, pattern.prototype.name);
         });
}

void check_key_entry(const Table& table, std::string_view entry, Settings& settings) {
  if (!has_wildcard(entry)) {
    if (!settings.make_implied_model(entry)) {
      resolve_model(table, "models", entry, settings);
    }
  } else if (!matches_any_model(entry, settings)) {
    table.add_error("models",
                    fmt::format("\"{}\" matches no model; a pattern for PROVIDER/ID names must start with "
                                "a provider's name and a slash",
                                entry));
  }
}

ClientKey read_client_key(const std::string& key_name, const Table& table, const LoadContext& context,
                          Settings& settings) {
  const std::string secret =
      context.read_secret(table.require("key_env"), "key_env", SecretScope::keys).value_or("");
  ClientKey key{.name = key_name,
                .secret = compute_digest({secret}),
                .models = table.get_strings("models"),
                .limit = table.get_dollars("daily_limit_usd"),
                .session_limit = table.get_dollars("session_limit_usd"),
                .limits = read_limits(table)};
  if (!secret.empty()) {
    check_unique(table, key.secret, settings);
  }
  if (key.models && settings.has_models()) {
    for (const std::string& entry : *key.models) {
      check_key_entry(table, entry, settings);
    }
  }
  return key;
}

/// Describes what a caller without an API key could use of `provider`; empty if nothing.
std::string_view describe_exposed_access(const ProviderSpec& provider) {
  if (!provider.keys.empty()) {
    return "the key";
  }
  if (provider.keyless) {
    return "the keyless server";
  }
  return provider.headers.empty() ? "" : "the headers";
}

void check_exposure(const Table& server, const Settings& settings) {
  if (settings.server.on_loopback || !settings.client_keys.empty()) {
    return;
  }
  for (const ProviderSpec& provider : settings.providers) {
    if (!describe_exposed_access(provider).empty()) {
      server.add_error("listen", fmt::format("is not loopback and there are no client keys, so anyone who "
                                             "can reach it could use {} of providers.{}; add a [keys.NAME] "
                                             "table, or listen on 127.0.0.1",
                                             describe_exposed_access(provider), provider.name));
      return;
    }
  }
}

}  // namespace

void read_keys(const Table& root, const LoadContext& context, Settings& settings) {
  const Table server = root.get_table("server");
  if (const auto secret = context.read_secret(server, "operator_key_env", SecretScope::keys)) {
    settings.operator_key = compute_digest({*secret});
  }
  for (const auto& [key_name, table] : root.get_named_tables("keys")) {
    if (!RE2::FullMatch(key_name, R"([-\w.@]{1,64})")) {
      root.get_table("keys").add_error(key_name, "a key's name must be 1 to 64 letters, digits and - _ . @");
    }
    settings.client_keys.push_back(read_client_key(key_name, table, context, settings));
  }
  check_exposure(server, settings);
}

}  // namespace tsugi::config
