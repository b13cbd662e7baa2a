#include "sim/simulated_gateway.hpp"

#include <algorithm>
#include <utility>

#include "sim/mock_reply.hpp"

namespace tsugi::sim {
namespace {

recovery::Brief make_brief(const Scenario& scenario, std::size_t affinity) {
  recovery::Brief brief{.model = scenario.model, .max_tokens = scenario.max_tokens, .affinity = affinity};
  brief.allowed.remove(Repair::compact);
  return brief;
}

}  // namespace

admission::LatencyClass SimulatedGateway::make_latency_class(const ModelSpec& deployment) const {
  return {
      deployment,
      {.streamed = scenario.streamed,
       .input_bytes = static_cast<std::size_t>(scenario.history.compute_total().count()) * bytes_per_token,
       .max_tokens = scenario.max_tokens}};
}

SimulatedRequest::SimulatedRequest(SimulatedGateway& gateway, Duration arrival_time, std::uint64_t caller,
                                   std::size_t affinity)
    : health(gateway.health, gateway.config, caller),
      machine(gateway.scenario.settings.policy, make_brief(gateway.scenario, affinity), *this,
              [&gateway] { return gateway.draw_jitter(); }),
      gateway_(gateway),
      arrival_time_(arrival_time) {
  set_action(machine.start());
}

Tokens SimulatedRequest::input_tokens(const ModelSpec& /*model*/, bool /*compacted*/) {
  return gateway_.scenario.history.compute_total();
}

recovery::DeploymentHealth SimulatedRequest::get_health(UpstreamTarget target) {
  const admission::MonotonicTime now = gateway_.get_time();
  return {health.get_status(make_health_call({.target = target}), now).traffic_share,
          gateway_.latency.get_recent_latency(gateway_.make_latency_class(*target.model), now)};
}

SimulatedRequest::HealthCall SimulatedRequest::make_health_call(const recovery::Action& send) const {
  const ModelSpec& model = *send.target.model;
  return health.make_call({.model = model.name, .deployment = model.deployment.name}, send.repair,
                          send.waits_for_admission);
}

std::optional<SimulatedRequest::HealthCall> SimulatedRequest::try_admit() {
  const admission::MonotonicTime now = gateway_.get_time();
  HealthCall call = make_health_call(action);
  if (action.waits_for_admission && get_elapsed() < admission_deadline_) {
    if (const auto delay = health.get_poll_delay(call, now, [this] { return gateway_.draw_jitter(); })) {
      send_delay_ = *delay;
      return std::nullopt;
    }
  }
  if (const auto rejection = health.admit(call, now, [this] { return machine.has_alternative(); })) {
    set_action(machine.on(recovery::AdmissionRejected{.rejection = *rejection, .elapsed = get_elapsed()}));
    return std::nullopt;
  }
  return call;
}

bool SimulatedRequest::is_isolated_failure(const HealthCall& call) const {
  return health.get_status(call, gateway_.get_time()).is_mostly_healthy;
}

void SimulatedRequest::set_action(recovery::Action next) {
  action = std::move(next);
  send_delay_ = action.wait;
  admission_deadline_ = gateway_.scenario.settings.policy.deadline;
  if (action.max_admission_wait) {
    admission_deadline_ =
        std::min(admission_deadline_, get_elapsed() + action.wait + *action.max_admission_wait);
  }
}

std::optional<Duration> SimulatedRequest::get_send_delay() const {
  return action.kind == recovery::Action::Kind::send ? std::optional{send_delay_} : std::nullopt;
}

}  // namespace tsugi::sim
