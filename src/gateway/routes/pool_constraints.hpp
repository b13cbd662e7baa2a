#pragma once

#include "dialect/request.hpp"
#include "recovery/deployment_selector.hpp"

namespace tsugi::gateway {

/// Returns false if `request` certainly has no reasoning, signature or provider-side file. Does not parse it.
bool may_have_provider_data(const dialect::Request& request);

/// Adds what ties `request` to one provider of the pool `model`. `state_owner` stores the state that it
/// references, if that is known.
void add_ownership_constraints(const ModelSpec& model, const dialect::Request& request, CallKind kind,
                               const ProviderSpec* state_owner, recovery::DeploymentConstraints& constraints);

}  // namespace tsugi::gateway
