#include "sim/herd.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "sim/event_queue.hpp"
#include "sim/simulated_gateway.hpp"

namespace tsugi::sim {
namespace {

constexpr Duration rejection_latency{50};

struct HerdClient final : SimulatedRequest {
  using SimulatedRequest::SimulatedRequest;

  /// The call in flight, and its result.
  std::optional<HealthCall> call;
  FailureClass pending_result = FailureClass::ok;
};

/// Simulates the clients and the provider. Each client has one queued event.
class HerdSimulator {
 public:
  HerdSimulator(const Scenario& scenario, const MitigationOptions& mitigations)
      : herd_(*scenario.herd),
        has_breaker_(mitigations.breaker),
        gateway_{.scenario = scenario,
                 .config = scenario.settings.health,
                 .generator = std::mt19937_64(static_cast<std::uint64_t>(herd_.seed)),
                 .has_jitter = mitigations.jitter} {
    constexpr int disabled = std::numeric_limits<int>::max();
    if (!mitigations.breaker) {
      gateway_.config.breaker.consecutive_failures = gateway_.config.breaker.min_calls = disabled;
    }
    if (!mitigations.retry_budget) {
      gateway_.config.retry_budget.min_retries = disabled;
    }
  }

  HerdResult run() {
    add_clients();
    while (!queue_.empty()) {
      const std::size_t index = queue_.pop();
      HerdClient& client = clients_[index];
      if (const auto delay = client.call ? end_call(client) : begin_call(client)) {
        queue_.push(gateway_.now + *delay, index);
      }
    }
    return std::move(result_);
  }

 private:
  void add_clients() {
    for (int count = 0; count < herd_.clients; ++count) {
      const auto arrival_time = std::chrono::floor<Duration>(herd_.arrival_period * gateway_.draw_uniform());
      queue_.push(arrival_time, clients_.size());
      clients_.emplace_back(gateway_, arrival_time);
      result_.clients_in_outage += is_down(arrival_time) ? 1 : 0;
    }
  }

  bool is_down(Duration time) const {
    return time >= herd_.outage_start && time < herd_.outage_start + herd_.outage_duration;
  }
  // `begin_call` and `end_call` return the delay until the client's next event, if any.

  std::optional<Duration> begin_call(HerdClient& client) {
    client.call = client.try_admit();
    if (!client.call) {
      return client.get_send_delay();
    }
    client.pending_result = FailureClass::ok;
    return client.action.target.model == gateway_.scenario.model ? call_failing_model(client)
                                                                 : herd_.response_latency;
  }

  Duration call_failing_model(HerdClient& client) {
    const Duration now = gateway_.now;
    const auto second = static_cast<std::size_t>(now / std::chrono::seconds{1});
    result_.calls_per_second.resize(second + 1);
    const int load = ++result_.calls_per_second[second];
    result_.peak_calls_per_second = std::max(result_.peak_calls_per_second, load);
    ++result_.calls;
    result_.calls_in_outage += is_down(now) ? 1 : 0;
    if (is_down(now) || load > herd_.capacity) {
      client.pending_result = FailureClass::overloaded;
      return rejection_latency;
    }
    if (now < herd_.outage_start && now + herd_.response_latency > herd_.outage_start) {
      client.pending_result = FailureClass::server_error;
      return herd_.outage_start - now;
    }
    return herd_.response_latency;
  }

  std::optional<Duration> end_call(HerdClient& client) {
    HerdClient::HealthCall call = *std::exchange(client.call, std::nullopt);
    const Failure failure{.kind = client.pending_result};
    const bool answered = failure.kind == FailureClass::ok;
    client.health.report(call, {.failure = failure}, gateway_.get_time());
    if (answered) {
      ++result_.answered;
      result_.max_latency = std::max(result_.max_latency, client.get_elapsed());
    }
    client.set_action(client.machine.on(
        recovery::Outcome{.failure = failure,
                          .elapsed = client.get_elapsed(),
                          .has_answer = answered,
                          .is_isolated = has_breaker_ && client.is_isolated_failure(call)}));
    return client.get_send_delay();
  }

  const HerdScenario& herd_;
  bool has_breaker_;
  SimulatedGateway gateway_;
  std::deque<HerdClient> clients_;
  EventQueue<std::size_t> queue_{gateway_.now};
  HerdResult result_;
};

}  // namespace

HerdResult simulate_herd(const Scenario& scenario, const MitigationOptions& mitigations) {
  return HerdSimulator(scenario, mitigations).run();
}

}  // namespace tsugi::sim
