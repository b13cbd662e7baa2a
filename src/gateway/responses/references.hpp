#pragma once

#include <optional>
#include <string>

#include "dialect/request.hpp"
#include "gateway/context/caller.hpp"
#include "gateway/context/gateway_context.hpp"

namespace tsugi::gateway::responses {

struct ResolvedRequest {
  std::optional<dialect::ApiError> error;
  /// The expanded request body. Empty if the client's body needs no change.
  std::string body;
  /// Its `previous_response_id` references a copy.
  bool follows_copy = false;
  /// The provider that stores what the request still references. Null if it references nothing.
  const ProviderSpec* owner = nullptr;
};

/// Checks that the caller owns everything that `request` references, and expands the references to copies
/// that only the gateway stores.
net::Task<ResolvedRequest> resolve_references(const GatewayContext& gateway, const Caller& caller,
                                              const ModelSpec& model, const dialect::Request& request);

}  // namespace tsugi::gateway::responses
