#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "config/load.hpp"
#include "config/table.hpp"

namespace tsugi::config {

struct Preset;

/// The secrets that a command loads. Each scope includes the preceding ones.
enum class SecretScope : std::uint8_t { none, store_password, keys };

/// What the file's values are resolved against.
struct LoadContext {
  std::filesystem::path base_dir;
  const Environment& environment;
  SecretScope secret_scope = SecretScope::keys;

  std::optional<std::filesystem::path> get_home_directory() const;
  /// Returns the value of `key` as an absolute path, expanding a leading `~/`.
  std::optional<std::filesystem::path> read_path(const Table& table, std::string_view key) const;
  /// Returns the environment variable named by `key`; empty if `kind` is outside `secret_scope`.
  std::optional<std::string> read_secret(const Table& table, std::string_view key, SecretScope kind) const;
  /// Like `read_secret`, for one `variable` of those that `key` lists.
  std::string read_secret_variable(const std::string& variable, const Table& table, std::string_view key,
                                   SecretScope kind) const;
};

// Each reads its section from `root`, and may depend on the sections declared above it.

void read_server(const Table& root, Settings& settings);
void read_store(const Table& root, const LoadContext& context, Settings& settings);
void read_recovery(const Table& root, Settings& settings);
void read_admission(const Table& root, Settings& settings);
void read_providers(const Table& root, const LoadContext& context, Settings& settings);
void read_models(const Table& root, Settings& settings);
void read_keys(const Table& root, const LoadContext& context, Settings& settings);
void read_opening(const Table& root, Settings& settings);
void read_spend(const Table& root, Settings& settings);
/// Requires valid `settings`.
void build_client_views(Settings& settings);

// Parts of a provider's table. `preset` may be null.

Endpoint read_base_url(const Table& table, const Preset* preset);
/// Derives the Messages base path from `path`, the base path of OpenAI's dialects.
std::string get_messages_base_path(std::string path, const Preset& preset);
void read_provider_key(const Table& table, const LoadContext& context, const Preset* preset,
                       ProviderSpec& provider);

// Settings shared by several sections.

void read_timeouts(const Table& table, Timeouts& timeouts);
RateLimitConfig read_limits(const Table& table);
/// Prices that `table` omits are derived from `defaults`. Records an error for each that cannot be.
std::optional<Price> read_price(const Table& table, const std::optional<Price>& defaults);
/// Records `tls_error` if `origin` does not use TLS.
void read_ca_file(const Table& table, const LoadContext& context, std::string_view tls_error, Origin& origin);
bool is_valid_header_value(std::string_view value);

/// Returns the listed model `name`, or else `provider/id` or a pattern's match. Otherwise records an error
/// for `key`.
const ModelSpec* resolve_model(const Table& table, std::string_view key, std::string_view name,
                               Settings& settings);
/// Whether each deployment of `auxiliary` has an API key when it serves a request for `requested`. If not,
/// records an error for `key`.
bool check_has_key(const Table& table, std::string_view key, const ModelSpec& auxiliary,
                   const ModelSpec& requested);

}  // namespace tsugi::config
