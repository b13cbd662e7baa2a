#include "gateway/context/authentication.hpp"

#include <algorithm>

#include "config/address.hpp"
#include "core/text.hpp"

namespace tsugi::gateway {
namespace {

std::string_view strip_bearer(std::string_view value) {
  constexpr std::string_view scheme = "bearer ";
  return to_lower(value.substr(0, scheme.size())) == scheme ? trim(value.substr(scheme.size())) : value;
}

/// Empty unless this is one of the headers in which SDKs send a key.
std::string_view extract_secret(const Header& header) {
  if (header.name == "authorization") {
    return strip_bearer(header.value);
  }
  const bool is_key_header =
      header.name == "x-api-key" || header.name == "api-key" || header.name == "x-goog-api-key";
  return is_key_header ? header.value : std::string_view{};
}

/// Compares with every key, so that timing does not reveal which one matched.
const config::ClientKey* find_client_key(const config::Settings& settings, const Digest& secret) {
  const config::ClientKey* match = nullptr;
  for (const config::ClientKey& key : settings.client_keys) {
    match = key.secret == secret ? &key : match;
  }
  return match;
}

/// Matches tsugi's own keys against the credential headers and `x-tsugi-key`, which takes precedence.
void match_keys(const config::Settings& settings, Headers headers, Identity& identity) {
  for (const Header& header : headers) {
    if (const std::string_view secret = extract_secret(header); !secret.empty()) {
      const Digest digest = compute_digest({secret});
      const config::ClientKey* key = find_client_key(settings, digest);
      identity.has_provider_key &= key == nullptr && settings.operator_key != digest;
      if (key != nullptr && identity.key == nullptr) {
        identity.key = key;
        identity.credential = secret;
      }
    }
  }
  const std::string_view secret = find_header(headers, "x-tsugi-key");
  if (!secret.empty() && !settings.client_keys.empty()) {
    identity.key = find_client_key(settings, compute_digest({secret}));
    identity.credential = secret;
  }
}

bool is_allowed_host(const config::ServerSettings& server, std::string_view authority) {
  const std::size_t colon = authority.rfind(':');
  const std::string host = to_lower(authority.ends_with(']') ? authority : authority.substr(0, colon));
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  return config::is_loopback(bracketed ? std::string_view{host}.substr(1, host.size() - 2) : host) ||
         std::ranges::find(server.allowed_hosts, host) != server.allowed_hosts.end();
}

/// A proxy in front of tsugi may add TLS.
bool is_same_origin(std::string_view origin, std::string_view authority) {
  const std::string lower_origin = to_lower(origin);
  const std::string host = to_lower(authority);
  return lower_origin == "http://" + host || lower_origin == "https://" + host;
}

}  // namespace

Identity identify_caller(const config::Settings& settings, Headers headers) {
  Identity identity;
  if (settings.client_keys.empty()) {
    for (const Header& header : headers) {
      if (const std::string_view secret = extract_secret(header);
          !secret.empty() && secret != identity.credential) {
        (identity.credential.empty() ? identity.credential : identity.second_credential) = secret;
      }
    }
  }
  if (!settings.client_keys.empty() || settings.operator_key) {
    match_keys(settings, headers, identity);
  }
  return identity;
}

std::optional<dialect::ApiError> check_origin(const config::Settings& settings, Headers headers,
                                              const Identity& identity) {
  if (identity.key != nullptr) {
    return std::nullopt;
  }
  for (const auto& [name, value] : headers) {
    // DNS rebinding: a page that resolves its own name to 127.0.0.1 is same-origin with the gateway.
    if (name == "host" && settings.server.on_loopback && !is_allowed_host(settings.server, value)) {
      return dialect::ApiError{.status = 403,
                               .code = "host_not_allowed",
                               .message =
                                   "The `Host` header is not a loopback name. Call 127.0.0.1, send a "
                                   "client key, or add the name to `server.allowed_hosts`."};
    }
    if (name == "origin" && !is_same_origin(value, find_header(headers, "host"))) {
      return dialect::ApiError{.status = 403,
                               .code = "origin_not_allowed",
                               .message = "A request with the `Origin` of another site needs a client key."};
    }
  }
  return std::nullopt;
}

std::optional<dialect::ApiError> check_client(const config::Settings& settings, Headers headers,
                                              const Identity& identity) {
  if (identity.key == nullptr && !settings.client_keys.empty()) {
    return dialect::ApiError{.status = 401,
                             .code = "invalid_api_key",
                             .message =
                                 "This gateway needs one of its client keys, as the API key or in "
                                 "`x-tsugi-key`."};
  }
  return check_origin(settings, headers, identity);
}

std::optional<dialect::ApiError> check_operator(const config::Settings& settings, Headers headers) {
  if (!settings.operator_key) {
    return dialect::ApiError{
        .status = 403,
        .code = "operator_routes_off",
        .message = "The operator's routes are off. Set `server.operator_key_env` to use them."};
  }
  if (settings.operator_key != compute_digest({strip_bearer(find_header(headers, "authorization"))})) {
    return dialect::ApiError{.status = 401,
                             .code = "invalid_operator_key",
                             .message = "This route needs the operator key, as `Authorization: Bearer KEY`."};
  }
  return std::nullopt;
}

}  // namespace tsugi::gateway
