#pragma once

#include <memory>

#include "gateway/context/gateway_context.hpp"
#include "net/exchange.hpp"

namespace tsugi::gateway {

/// Absent if the store is unavailable.
net::Task<std::optional<admission::DayTotal>> load_day_total(const GatewayContext& gateway, Day day);

/// Serves `/admin/*`. Requires the operator key.
net::Task<> serve_admin(std::shared_ptr<const GatewayContext> gateway, net::Exchange& exchange);

/// Serves `/metrics`. Requires the operator key, or a loopback listener if no key is configured.
net::Task<> serve_metrics(std::shared_ptr<const GatewayContext> gateway, net::Exchange& exchange);

}  // namespace tsugi::gateway
