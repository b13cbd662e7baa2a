#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tsugi {

/// An HTTP proxy that opens tunnels with CONNECT.
struct Proxy {
  /// A name or an address, without brackets.
  std::string host;
  std::uint16_t port = 0;
  /// "USER:PASSWORD", or empty. Never logged or displayed.
  std::string credentials;

  bool operator==(const Proxy&) const = default;
};

/// A server that tsugi connects to. Connections are shared between equal origins.
struct Origin {
  bool tls = false;
  /// A name or an address, without brackets.
  std::string host;
  std::uint16_t port = 0;
  /// Certificates to trust instead of the system's.
  std::string ca_file;
  /// Only with `tls`.
  std::optional<Proxy> proxy;

  bool operator==(const Origin&) const = default;
};

/// A parsed base URL.
struct Endpoint {
  Origin origin;
  /// Has no trailing slash.
  std::string path;
  /// Without the question mark.
  std::string query;
};

/// A parsed `redis://` or `rediss://` URL.
struct RedisAddress {
  Origin origin;
  std::string user;
  std::string password;
  int database = 0;
};

/// "HOST:PORT", with brackets around an IPv6 address.
std::string format_host_port(std::string_view host, std::uint16_t port);
/// Like `format_host_port`, but omits the default port of HTTP or HTTPS.
std::string format_authority(const Origin& origin);

}  // namespace tsugi
