#pragma once

#include <memory>
#include <string_view>

#include "core/attempt_record.hpp"
#include "gateway/context/gateway_context.hpp"
#include "gateway/idempotency/idempotency_coordinator.hpp"
#include "net/exchange.hpp"

namespace tsugi::gateway {

struct ModelRoute {
  std::string_view path;
  Dialect dialect;
  CallKind kind;
};

/// Validates a client's request, runs a job for it and delivers the result.
net::Task<> serve_model_call(std::shared_ptr<const GatewayContext> gateway,
                             IdempotencyCoordinator& idempotency, ModelRoute route, net::Exchange& exchange);

}  // namespace tsugi::gateway
