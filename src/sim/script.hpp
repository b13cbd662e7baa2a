#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <string_view>

#include "config/table.hpp"
#include "sim/fault.hpp"
#include "sim/latency.hpp"

namespace tsugi::sim {

/// Limits and output of a mock model.
struct MockModelConfig {
  Tokens context_window{200'000};
  Tokens max_output{64'000};
  /// Length of the complete reply.
  Tokens answer_tokens{24};
  /// Length of the text before a tool call.
  Tokens preamble_tokens;
  /// Delay between stream events.
  Duration chunk_interval{};
  /// Time to the first output event, or to a non-streaming reply.
  LatencyRange latency;
  /// Sigma of a log-normal factor on `latency`.
  double latency_spread = 0;
};

/// Faults to inject: first `sequence` in order, then `random_faults`.
struct FaultPlan {  // NOLINT(bugprone-random-generator-seed): a run must be repeatable.
  std::deque<Fault> sequence;
  /// Probability that a call after `sequence` gets one of `random_faults`.
  double rate = 0;
  std::deque<Fault> random_faults;
  std::mt19937_64 generator;

  std::optional<Fault> next_fault();
};

struct ModelScript {  // NOLINT(bugprone-random-generator-seed): a run must be repeatable.
  MockModelConfig config;
  FaultPlan faults;
  /// Separate from the generator of `faults`, so that latency does not change the fault sequence.
  std::mt19937_64 latency_generator;
};

/// Configuration of the mock provider.
struct Script {
  /// Its config applies to models not in `models`; its faults, to calls without a model-specific fault.
  ModelScript defaults;
  std::map<std::string, ModelScript, std::less<>> models;

  const MockModelConfig& get_model_config(std::string_view model) const;
  Fault next_fault(std::string_view model);
  Duration next_latency(std::string_view model);
};

ModelScript read_model_script(const config::Table& table, MockModelConfig inherited);

/// `context_window`, `max_output` and `latency` override the file's top-level values. Throws
/// `config::SettingsError`.
Script parse_script(std::string_view text, const std::string& file_name,
                    std::optional<Tokens> context_window = {}, std::optional<Tokens> max_output = {},
                    std::optional<LatencyRange> latency = {});

}  // namespace tsugi::sim
