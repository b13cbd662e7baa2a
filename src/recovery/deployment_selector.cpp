#include "recovery/deployment_selector.hpp"

#include <algorithm>
#include <cmath>
#include <string>
#include <tuple>

namespace tsugi::recovery {
namespace {

struct RankedDeployment {
  const ModelSpec* model;
  DeploymentHealth health;
  /// Exponentially distributed with the weight as its rate, so the lowest is a weighted draw.
  double score;
  /// Uniform. The request keeps its order if this is below the deployment's traffic share.
  double threshold;
};

/// Latency within 2.5 times the fastest of the same priority, or within 200 ms of it, is noise.
double get_latency_share(const RankedDeployment& deployment, const std::vector<RankedDeployment>& pool) {
  double share = 1;
  for (const RankedDeployment& other : pool) {
    if (deployment.health.latency && other.health.latency && other.health.traffic_share > 0 &&
        other.model->deployment.priority == deployment.model->deployment.priority) {
      const double tolerated = std::max(2.5 * static_cast<double>(other.health.latency->count()),
                                        static_cast<double>(other.health.latency->count()) + 200);
      share = std::min(share,
                       std::pow(tolerated / static_cast<double>(deployment.health.latency->count() + 1), 2));
    }
  }
  // Some traffic remains, to notice a recovery.
  return std::max(share, 0.05);
}

/// Maps `seed` to (0, 1), with the SplitMix64 finalizer.
double hash_to_unit(std::uint64_t seed) {
  seed = (seed ^ (seed >> 30U)) * 0xbf58476d1ce4e5b9U;
  seed = (seed ^ (seed >> 27U)) * 0x94d049bb133111ebU;
  return (static_cast<double>((seed ^ (seed >> 31U)) >> 12U) + 0.5) * 0x1p-52;
}

}  // namespace

std::vector<const ModelSpec*> order_deployments(
    const ModelSpec& model, std::size_t affinity, const DeploymentConstraints& constraints,
    const std::function<DeploymentHealth(const ModelSpec&)>& get_health) {
  if (model.deployments.empty()) {
    return {&model};
  }
  std::vector<RankedDeployment> pool;
  for (std::size_t index = 0; index < model.deployments.size(); ++index) {
    if (const ModelSpec& deployment = model.deployments[index]; !constraints.excluded[index]) {
      const std::uint64_t seed = affinity ^ std::hash<std::string>{}(deployment.deployment.name);
      pool.push_back({&deployment, get_health(deployment),
                      -std::log(hash_to_unit(seed)) / deployment.deployment.weight, hash_to_unit(~seed)});
    }
  }
  std::vector<std::tuple<int, int, double, const ModelSpec*>> ranks;
  for (const RankedDeployment& deployment : pool) {
    const double share = deployment.health.traffic_share * get_latency_share(deployment, pool);
    const bool is_owner =
        constraints.owner != nullptr && deployment.model->provider->name == constraints.owner->name;
    const int tier = share == 0 ? 3 : is_owner ? 0 : deployment.threshold < share ? 1 : 2;
    ranks.emplace_back(tier, deployment.model->deployment.priority, deployment.score, deployment.model);
  }
  std::ranges::sort(ranks);
  std::vector<const ModelSpec*> order(ranks.size());
  std::ranges::transform(ranks, order.begin(), [](const auto& rank) { return std::get<3>(rank); });
  return order;
}

}  // namespace tsugi::recovery
