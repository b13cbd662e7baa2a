#pragma once

#include <bitset>
#include <functional>
#include <optional>
#include <vector>

#include "core/model.hpp"

namespace tsugi::recovery {

struct DeploymentHealth {
  /// The fraction of its normal traffic that it should get.
  double traffic_share = 1;
  /// Its recent time to first output, for calls like this one.
  std::optional<Duration> latency;
};

/// What ties a request to some of a pool's deployments.
struct DeploymentConstraints {
  /// By index in the pool. At least one deployment must remain.
  std::bitset<max_deployments> excluded;
  /// The issuer of the history's latest signature, which is preferred while it is available.
  const ProviderSpec* owner = nullptr;
};

/// Returns the deployments of `model` in the order in which a request tries them: by priority, then by
/// weighted rendezvous hashing of `affinity`. An unhealthy deployment is moved to the end for a part of the
/// affinities, always the same part.
std::vector<const ModelSpec*> order_deployments(
    const ModelSpec& model, std::size_t affinity, const DeploymentConstraints& constraints,
    const std::function<DeploymentHealth(const ModelSpec&)>& get_health);

}  // namespace tsugi::recovery
