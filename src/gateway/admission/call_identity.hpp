#pragma once

#include "admission/latency_tracker.hpp"
#include "admission/upstream_health_tracker.hpp"
#include "gateway/context/request_context.hpp"

namespace tsugi::gateway {

inline admission::HealthKey make_health_key(const RequestContext& context, UpstreamTarget target) {
  // A provider's token counting can be down while generation is up.
  return {.model = target.model->name,
          .deployment = target.model->deployment.name,
          .kind = context.is_generation() ? CallKind::generation : context.kind,
          .key_hash = hash_provider_key(context.caller, target),
          .provider_hash = std::hash<std::string>{}(target.model->provider->name)};
}

/// `request` is the version of the request that is sent.
inline admission::LatencyClass make_latency_class(const RequestContext& context,
                                                  const dialect::Request& request,
                                                  const ModelSpec& deployment) {
  admission::CallFeatures features{
      .kind = context.kind, .streamed = context.is_streaming(), .input_bytes = request.get_body().size()};
  if (context.is_generation()) {
    features.max_tokens = context.request.get_max_tokens();
    features.effort = context.request.get_effort();
    features.has_hosted_tools = context.request.get_features().hosted_tools;
  }
  return {deployment, features, deployment.deployment.name.empty() ? 0 : context.caller.get_id()};
}

}  // namespace tsugi::gateway
