#include "gateway/context/header_rules.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "dialect/codec.hpp"

namespace tsugi::gateway {
namespace {

/// Specific to one connection or one body encoding, in either direction.
constexpr auto transport_headers =
    make_names("host", "connection", "keep-alive", "content-length", "content-type", "content-encoding",
               "transfer-encoding", "te", "trailer", "upgrade", "expect", "accept-encoding",
               "proxy-authorization", "proxy-authenticate", "proxy-connection");
/// Addressed to the gateway itself.
constexpr auto gateway_headers = make_names("idempotency-key", "cookie", "origin", "referer");
constexpr auto credential_headers = make_names("authorization", "x-api-key", "api-key", "x-goog-api-key",
                                               "openai-organization", "openai-project");
/// Any other header may contain a secret, so it is forwarded only to the requested provider.
constexpr auto portable_headers = make_names("user-agent", "traceparent", "tracestate");
constexpr auto dialect_headers = make_names("anthropic-version", "anthropic-beta", "openai-beta");

/// Specific to the provider's host, to which the caller is not connected.
constexpr auto host_headers = make_names("set-cookie", "alt-svc", "strict-transport-security", "location");
constexpr auto retry_headers = make_names("retry-after", "retry-after-ms", "x-should-retry");
constexpr auto account_headers =
    make_names("openai-organization", "openai-project", "anthropic-organization-id", "anthropic-workspace-id",
               "www-authenticate");

bool is_header_listed(std::span<const std::string_view> names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

bool should_forward_header(std::string_view name, const ProviderSpec& provider,
                           HeaderForwardingOptions options) {
  if (is_header_listed(credential_headers, name)) {
    return options.is_requested_provider && options.has_provider_key && provider.uses_caller_key();
  }
  if (is_header_listed(dialect_headers, name)) {
    return options.is_original_request || (options.is_requested_provider && provider.uses_caller_key());
  }
  if (!options.is_requested_provider || !options.is_original_request) {
    return is_header_listed(portable_headers, name);
  }
  return !is_header_listed(transport_headers, name) && !is_header_listed(gateway_headers, name) &&
         !name.starts_with("x-tsugi-");
}

KeyHeader get_key_header(const ProviderSpec& provider) {
  return provider.key_header.value_or(dialect::get_codec(provider.dialect).key_header);
}

void add_key_header(const ProviderSpec& provider, std::string_view key, net::HeaderBlock& block) {
  const KeyHeader header = get_key_header(provider);
  block.add(name(header), (header == KeyHeader::authorization ? "Bearer " : "") + std::string(key));
}

/// Returns the caller's key and its header name, if the provider expects the key in another header.
Header find_key_to_move(Headers caller_headers, const ProviderSpec& provider,
                        HeaderForwardingOptions options) {
  constexpr std::string_view bearer = "bearer ";
  const KeyHeader expected = get_key_header(provider);
  const std::string_view authorization = find_header(caller_headers, "authorization");
  if (!find_header(caller_headers, name(expected)).empty()) {
    return {};
  }
  if (expected != KeyHeader::x_api_key) {
    const bool should_move = authorization.empty() && (!options.is_original_request || provider.key_header);
    return should_move ? Header{"x-api-key", find_header(caller_headers, "x-api-key")} : Header{};
  }
  // A Messages client's bearer token is not an API key, so it is not moved.
  const bool should_move = !options.is_original_request &&
                           find_header(caller_headers, "anthropic-version").empty() &&
                           to_lower(authorization.substr(0, bearer.size())) == bearer;
  return should_move ? Header{"authorization", trim(authorization.substr(bearer.size()))} : Header{};
}

}  // namespace

net::HeaderBlock make_upstream_headers(Headers caller_headers, UpstreamTarget target,
                                       HeaderForwardingOptions options) {
  const ProviderSpec& provider = *target.model->provider;
  net::HeaderBlock block;
  block.add("content-type", "application/json");
  block.add("accept-encoding", "identity");
  std::optional<Header> version = dialect::get_codec(provider.dialect).version_header;
  const auto add = [&](std::string_view name, std::string_view value) {
    version = version && version->name == name ? std::nullopt : version;
    block.add(name, value);
  };
  for (const auto& [name, value] : provider.headers) {
    add(name, value);
  }
  const Header key =
      provider.uses_caller_key() ? find_key_to_move(caller_headers, provider, options) : Header{};
  for (const Header& header : caller_headers) {
    const bool overridden = std::ranges::any_of(
        provider.headers, [&](const auto& configured) { return configured.first == header.name; });
    if (!overridden && should_forward_header(header.name, provider, options)) {
      header.name == key.name ? add_key_header(provider, key.value, block) : add(header.name, header.value);
    }
  }
  if (version) {
    block.add(version->name, version->value);
  }
  if (!provider.keys.empty()) {
    add_key_header(provider,
                   provider.get_current_key ? provider.get_current_key() : provider.keys[target.key_index],
                   block);
  }
  return block;
}

void add_provider_headers(Headers headers, const ProviderSpec& provider, net::HeaderBlock& block) {
  for (const auto& [name, value] : headers) {
    const bool hidden = is_header_listed(transport_headers, name) || is_header_listed(host_headers, name) ||
                        is_header_listed(retry_headers, name) || name.starts_with("access-control-") ||
                        name.starts_with("x-tsugi-") ||
                        (!provider.uses_caller_key() && is_header_listed(account_headers, name));
    if (!hidden) {
      block.add(name, value);
    }
  }
}

}  // namespace tsugi::gateway
