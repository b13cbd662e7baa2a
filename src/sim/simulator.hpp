#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/attempt_record.hpp"
#include "sim/scenario.hpp"

namespace tsugi::sim {

/// `blind` is the baseline: 5 attempts, with exponential backoff after every failure, including the last.
enum class Strategy : std::uint8_t { classify, blind };

constexpr auto get_names(Strategy /*tag*/) {
  return make_names("classify", "blind");
}

struct SimulationStep {
  /// The ledger row that a gateway would write, on a clock that starts at zero.
  AttemptRecord row;
  std::size_t message_count = 0;
};

struct SimulationResult {
  std::vector<SimulationStep> steps;
  /// The client received a complete answer.
  bool answered = false;
  /// The complete or partial answer.
  std::string text;
  /// `attempts` and `submitted` exclude summary calls.
  int attempts = 0;
  Tokens submitted;
  Duration waited{};
  /// Input tokens of summary calls.
  Tokens repair_input;
};

/// Runs `scenario` on a virtual clock, with jitter disabled.
SimulationResult simulate(const Scenario& scenario, Strategy strategy);

}  // namespace tsugi::sim
