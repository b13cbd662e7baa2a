#include <fstream>

#include "config/address.hpp"
#include "config/sections.hpp"

namespace tsugi::config {
namespace {

std::optional<std::filesystem::path> get_state_directory(const LoadContext& context) {
  // The XDG specification says to ignore a relative path.
  if (const auto state = context.environment("XDG_STATE_HOME"); state && state->starts_with('/')) {
    return *state;
  }
  const auto home = context.get_home_directory();
  return home ? std::optional{*home / ".local" / "state"} : std::nullopt;
}

// Error messages omit the URL, since it may contain a password.
std::optional<RedisAddress> read_redis(const Table& table, const LoadContext& context) {
  const auto url = table.get_string("url");
  if (!url) {
    for (const std::string_view key : {"password_env", "ca_file"}) {
      if (table.has(key)) {
        table.add_error(key, "needs store.url");
      }
    }
    return std::nullopt;
  }
  RedisAddress address = parse_redis_url(*url).value_or(RedisAddress{});
  if (address.origin.host.empty()) {
    table.add_error("url",
                    "must be redis://HOST:PORT or, for TLS, rediss://HOST:PORT; it may have "
                    "USER:PASSWORD@ before the host and /DATABASE after the port");
  }
  if (table.has("password_env") && !address.password.empty()) {
    table.add_error("password_env", "cannot be set together with a password in store.url");
  } else if (!table.has("password_env") && address.password.empty() && !address.user.empty()) {
    table.add_error("url",
                    "has a user and no password; write :PASSWORD@ or USER:PASSWORD@, or set password_env");
  }
  assign(address.password, context.read_secret(table, "password_env", SecretScope::store_password));
  read_ca_file(table, context, "needs a rediss:// url", address.origin);
  return address;
}

void read_tls_file(const Table& server, const LoadContext& context, std::string_view key,
                   std::filesystem::path& path) {
  assign(path, context.read_path(server.require(key), key));
  if (!path.empty() && context.secret_scope == SecretScope::keys && !std::ifstream(path)) {
    server.add_error(key, "names a file that cannot be read");
  }
}

}  // namespace

void read_store(const Table& root, const LoadContext& context, Settings& settings) {
  const Table table = root.get_table("store");
  if (table.has("path")) {
    assign(settings.store.path, context.read_path(table, "path"));
  } else if (const auto directory = get_state_directory(context)) {
    settings.store.path = *directory / "tsugi" / "tsugi.db";
  } else {
    table.add_error("path",
                    "has no default, since this user has no home directory; set it or XDG_STATE_HOME");
  }
  settings.store.redis = read_redis(table, context);
  if (const auto mebibytes = table.get_int("max_content_mb", 1, 1'000'000)) {
    settings.store.max_content_bytes = static_cast<std::size_t>(*mebibytes) << 20U;
  }
  if (const auto days = table.get_int("retention_days", 1, 36'500)) {
    settings.store.retention = std::chrono::days{*days};
  }
  if (const Table server = root.get_table("server"); server.has("tls_cert") || server.has("tls_key")) {
    read_tls_file(server, context, "tls_cert", settings.server.tls_cert);
    read_tls_file(server, context, "tls_key", settings.server.tls_key);
  }
}

}  // namespace tsugi::config
