#pragma once

#include <cstdint>
#include <optional>
#include <random>

#include "admission/request_health_state.hpp"
#include "recovery/machine.hpp"
#include "sim/scenario.hpp"

namespace tsugi::sim {

/// The clock, random source and policy state that the requests of one run share.
struct SimulatedGateway {  // NOLINT(bugprone-random-generator-seed): a run must be repeatable.
  const Scenario& scenario;
  HealthConfig config;
  std::mt19937_64 generator;
  bool has_jitter = true;
  Duration now{};
  admission::UpstreamHealthTracker health;
  admission::LatencyTracker latency;

  admission::MonotonicTime get_time() const { return admission::MonotonicTime{now}; }
  /// Standard distributions differ between library implementations; standard generators do not.
  double draw_uniform() { return static_cast<double>(generator() >> 11U) * 0x1p-53; }
  double draw_jitter() { return has_jitter ? draw_uniform() : 1.0; }
  admission::LatencyClass make_latency_class(const ModelSpec& deployment) const;
};

/// One request's recovery machine and admission steps.
class SimulatedRequest : public recovery::Subject {
 public:
  using HealthCall = admission::RequestHealthState::Call;

  SimulatedRequest(SimulatedGateway& gateway, Duration arrival_time, std::uint64_t caller = 0,
                   std::size_t affinity = 0);
  SimulatedRequest(const SimulatedRequest&) = delete;
  SimulatedRequest& operator=(const SimulatedRequest&) = delete;

  Tokens input_tokens(const ModelSpec& model, bool compacted) override;
  std::string misfit(const ModelSpec& /*model*/) override { return {}; }
  recovery::DeploymentHealth get_health(UpstreamTarget target) override;

  Duration get_elapsed() const { return gateway_.now - arrival_time_; }
  HealthCall make_health_call(const recovery::Action& send) const;
  /// Returns the admitted call of `action`. Otherwise, `get_send_delay` says when to try again.
  std::optional<HealthCall> try_admit();
  /// Whether `call` failed on a deployment that answers most calls.
  bool is_isolated_failure(const HealthCall& call) const;
  void set_action(recovery::Action next);
  /// The delay until the next `try_admit`. Absent if the request has finished.
  std::optional<Duration> get_send_delay() const;

  admission::RequestHealthState health;
  recovery::Machine machine;
  recovery::Action action;

 private:
  SimulatedGateway& gateway_;
  Duration arrival_time_;
  Duration send_delay_{};
  /// The elapsed time at which `action` stops waiting for admission.
  Duration admission_deadline_{};
};

}  // namespace tsugi::sim
