#pragma once

#include <chrono>
#include <random>
#include <span>
#include <string>

#include "core/units.hpp"

namespace tsugi::sim {

/// Upper bound of every configured or drawn latency, which keeps clock arithmetic from overflowing.
constexpr Duration max_latency = std::chrono::hours{24};

/// Bounds of a uniform distribution, both inclusive.
struct LatencyRange {
  Duration min{};
  Duration max{};
};

/// Parses one duration, or a minimum and a maximum. Throws `std::invalid_argument` if `texts` is invalid.
LatencyRange parse_latency_range(std::span<const std::string> texts);

/// Returns a uniform draw from `range`, times a log-normal factor with median 1 and sigma `spread`.
Duration draw_latency(LatencyRange range, double spread, std::mt19937_64& generator);

}  // namespace tsugi::sim
