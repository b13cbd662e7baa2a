#pragma once

#include "config/settings.hpp"
#include "gateway/context/request_context.hpp"
#include "recovery/spend/cost_bound.hpp"

namespace tsugi::gateway {

/// The models besides `model` that its provider may run for `request`. A translated request has none.
std::vector<recovery::ResolvedAdditionalModel> resolve_additional_models(const config::Settings& settings,
                                                                         const dialect::Request& request,
                                                                         const ModelSpec& model);

/// Returns an error if the client key may not use one of those models, or a spend limit applies and it has no
/// price.
std::optional<dialect::ApiError> check_additional_models(const config::Settings& settings,
                                                         const Caller& caller,
                                                         const dialect::Request& request,
                                                         const ModelSpec& model);

/// Returns why `model` cannot serve the request, ignoring its size and the client key's model restrictions.
std::optional<std::string> find_incompatibility(const RequestContext& context, const ModelSpec& model);

}  // namespace tsugi::gateway
