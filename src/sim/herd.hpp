#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "sim/scenario.hpp"

namespace tsugi::sim {

/// The enabled thundering-herd mitigations.
struct MitigationOptions {
  std::string_view name;
  bool jitter = false;
  bool retry_budget = false;
  bool breaker = false;
};

inline constexpr auto mitigation_presets = std::to_array<MitigationOptions>({
    {.name = "none"},
    {.name = "jitter", .jitter = true},
    {.name = "budget", .retry_budget = true},
    {.name = "jitter+budget", .jitter = true, .retry_budget = true},
    {.name = "jitter+budget+breaker", .jitter = true, .retry_budget = true, .breaker = true},
});

struct HerdResult {
  /// Calls to the failing model, from time 0 to its last call.
  std::vector<int> calls_per_second;
  int calls = 0;
  int peak_calls_per_second = 0;
  /// Client arrivals, and calls to the failing model, during the outage.
  int clients_in_outage = 0;
  int calls_in_outage = 0;
  int answered = 0;
  /// Maximum time from a client's arrival to its answer.
  Duration max_latency{};
};

/// Runs `scenario.herd` on a virtual clock. Throws `std::runtime_error` if the event limit is exceeded.
HerdResult simulate_herd(const Scenario& scenario, const MitigationOptions& mitigations);

}  // namespace tsugi::sim
