#pragma once

#include "gateway/admission/call_identity.hpp"
#include "gateway/admission/model_access.hpp"
#include "gateway/compaction/history_compactor.hpp"
#include "recovery/compaction/history_analysis.hpp"
#include "recovery/machine.hpp"

namespace tsugi::gateway {

/// Answers the recovery machine's queries about a request.
class RequestSubject final : public recovery::Subject {
 public:
  RequestSubject(const RequestContext& context, HistoryCompactor& compactor)
      : context_(context), compactor_(compactor) {}

  Tokens input_tokens(const ModelSpec& model, bool compacted) override {
    return recovery::scale_tokens(compactor_.estimate_input(compacted),
                                  context_.gateway.observations.get_token_scale(model));
  }
  std::optional<Tokens> get_context_window(const ModelSpec& model) override {
    return context_.gateway.observations.get_context_window(context_.caller, model);
  }
  std::string misfit(const ModelSpec& model) override {
    return context_.caller.may_use(model) ? find_incompatibility(context_, model).value_or("")
                                          : "the client key may not use it";
  }
  bool can_compact(const ModelSpec& model, Tokens max_input_tokens) override {
    return compactor_.can_compact(model, max_input_tokens);
  }

  recovery::DeploymentHealth get_health(UpstreamTarget target) override {
    const GatewayContext& gateway = context_.gateway;
    const admission::MonotonicTime now = get_monotonic_time();
    const admission::HealthKey key = make_health_key(context_, target);
    return {gateway.health.get_status({key, gateway.settings->health, now, context_.caller.get_id()})
                .traffic_share,
            gateway.process.latency.get_recent_latency(
                make_latency_class(context_, context_.request, *target.model), now)};
  }

 private:
  const RequestContext& context_;
  HistoryCompactor& compactor_;
};

}  // namespace tsugi::gateway
