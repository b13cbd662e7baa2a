#pragma once

#include <memory>
#include <string_view>

#include "gateway/context/gateway_context.hpp"
#include "net/exchange.hpp"

namespace tsugi::gateway {

constexpr bool is_dashboard_path(std::string_view path) {
  return path == "/ui" || path.starts_with("/ui/");
}

/// The static files contain no data and are public. Paths under `/ui/api/` require the operator key.
net::Task<> serve_dashboard(std::shared_ptr<const GatewayContext> gateway, net::Exchange& exchange);

}  // namespace tsugi::gateway
