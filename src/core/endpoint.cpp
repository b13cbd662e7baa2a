#include "core/endpoint.hpp"

#include <fmt/format.h>

#include "core/text.hpp"

namespace tsugi {

std::string format_host_port(std::string_view host, std::uint16_t port) {
  return contains(host, ":") ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

std::string format_authority(const Origin& origin) {
  const std::string host_port = format_host_port(origin.host, origin.port);
  return origin.port == (origin.tls ? 443 : 80) ? host_port.substr(0, host_port.rfind(':')) : host_port;
}

}  // namespace tsugi
