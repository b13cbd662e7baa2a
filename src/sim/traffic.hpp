#pragma once

#include <optional>
#include <vector>

#include "sim/scenario.hpp"

namespace tsugi::sim {

/// Covers only the measured requests and their calls.
struct TrafficResult {
  int request_count = 0;
  /// From arrival to the end of the answer, for each answered request, in ascending order.
  std::vector<Duration> latencies;
  /// Includes hedges.
  int call_count = 0;
  int hedge_count = 0;
  int fallback_call_count = 0;
  /// From the end of the outage to the last call on a fallback. Absent without an outage.
  std::optional<Duration> failback_delay;

  /// The nearest-rank percentile of all requests. Absent if the request of that rank was not answered.
  std::optional<Duration> get_percentile(int percent) const;
  double get_calls_per_request() const { return static_cast<double>(call_count) / request_count; }
};

/// Runs `scenario.traffic` on a virtual clock; `allows_hedging = false` overrides the scenario's settings.
/// Throws `std::runtime_error` if the event limit is exceeded.
TrafficResult simulate_traffic(const Scenario& scenario, bool allows_hedging = true);

}  // namespace tsugi::sim
