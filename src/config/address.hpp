#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/endpoint.hpp"

namespace tsugi::config {

struct ListenAddress {
  /// An IP address, without brackets.
  std::string host;
  std::uint16_t port = 0;
};

/// "127.0.0.1:8787", "localhost:0" or "[::1]:8787".
std::optional<ListenAddress> parse_listen_address(std::string_view text);

/// An http or https URL with a host, and with no user name, password or fragment.
std::optional<Endpoint> parse_base_url(std::string_view text);

/// "redis://USER:PASSWORD@HOST:PORT/DATABASE", or "rediss://" for TLS. Only the host is required.
std::optional<RedisAddress> parse_redis_url(std::string_view text);

/// Whether `host`, an unbracketed address or a lower-case name, is a loopback host.
bool is_loopback(std::string_view host);

using tsugi::format_host_port;

/// Omits the query, which may contain a secret.
std::string format_display_url(const Endpoint& endpoint);
/// Omits the user and password.
std::string format_display_url(const RedisAddress& address);

}  // namespace tsugi::config
