#pragma once

#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/settings.hpp"
#include "recovery/compaction/plan.hpp"
#include "sim/script.hpp"

namespace tsugi::sim {

/// Clients that each send the scenario's request once, and an outage of the requested model.
struct HerdScenario {
  int clients = 0;
  /// Clients arrive uniformly at random within this period.
  Duration arrival_period{};
  Duration response_latency = std::chrono::seconds{1};
  Duration outage_start{};
  Duration outage_duration{};
  /// Calls per second that the model accepts. Excess calls are rejected as overloaded.
  int capacity = 0;
  std::int64_t seed = 1;
};

/// Open-loop arrivals of the scenario's request.
struct TrafficScenario {
  /// Multiplies the latency of a fraction of the requested model's calls.
  struct SlowCalls {
    double rate = 0;
    int factor = 1;
    bool in_warm_up = false;
  };

  /// Requests per second, from all callers in round-robin order.
  double rate = 1;
  /// Initial requests that get no faults and are not measured.
  int warm_up_count = 0;
  /// Measured requests.
  int request_count = 0;
  int caller_count = 1;
  /// After the warm-up, every call of the first caller gets it, and that caller is not measured.
  std::optional<Fault> caller_fault;
  /// Relative to the end of the warm-up.
  Duration outage_start{};
  Duration outage_duration{};
  Fault outage_fault{.kind = FaultKind::overloaded};
  SlowCalls slow_calls;
  std::int64_t seed = 1;
};

/// One request, described by token counts, and the mock provider that serves it.
struct Scenario {
  /// Throws `config::SettingsError` with the line number.
  Scenario(std::string_view text, const std::string& file_name);

  std::string description;
  const ModelSpec* model = nullptr;
  recovery::HistoryTokenCounts history;
  std::optional<Tokens> max_tokens;
  bool streamed = false;
  /// Size of the summary message that replaces the compacted messages.
  Tokens summary_tokens{1'000};
  std::optional<HerdScenario> herd;
  std::optional<TrafficScenario> traffic;

  /// Only its `[recovery]` and `[breaker]` sections are read.
  config::Settings settings;
  ProviderSpec provider{.name = "mock", .dialect = Dialect::messages, .keyless = true};
  std::deque<ModelSpec> models;
  Script script;
};

std::vector<std::string_view> list_built_in_scenarios();
/// Returns the TOML text of the built-in scenario `name`.
std::optional<std::string_view> find_built_in_scenario(std::string_view name);

}  // namespace tsugi::sim
