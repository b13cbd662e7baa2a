#pragma once

#include <memory>
#include <string_view>

#include "gateway/context/gateway_context.hpp"
#include "net/exchange.hpp"

namespace tsugi::gateway::responses {

inline constexpr std::string_view stored_prefix = "/responses/";

/// Serves `/responses/ID` and its subroutes, from the copy or from the provider that stores the response.
net::Task<> serve_stored_response(std::shared_ptr<const GatewayContext> gateway, std::string_view path,
                                  net::Exchange& exchange);

}  // namespace tsugi::gateway::responses
