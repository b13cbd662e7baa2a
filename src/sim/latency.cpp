#include "sim/latency.hpp"

#include <cmath>
#include <cstdint>
#include <numbers>
#include <stdexcept>

#include <fmt/format.h>

namespace tsugi::sim {
namespace {

Duration parse_latency_bound(const std::string& text) {
  const auto duration = parse_duration(text);
  if (!duration || *duration > max_latency) {
    throw std::invalid_argument(fmt::format(R"(expected a duration of at most {}, such as "250ms", not "{}")",
                                            to_string(max_latency), text));
  }
  return *duration;
}

/// Returns a value in (0, 1]. Standard distributions differ between library implementations.
double draw_unit_interval(std::mt19937_64& generator) {
  constexpr std::uint64_t resolution = std::uint64_t{1} << 53U;
  return static_cast<double>((generator() % resolution) + 1) / resolution;
}

/// Uses the Box-Muller transform.
double draw_standard_normal(std::mt19937_64& generator) {
  const double radius = std::sqrt(-2 * std::log(draw_unit_interval(generator)));
  return radius * std::cos(2 * std::numbers::pi * draw_unit_interval(generator));
}

}  // namespace

LatencyRange parse_latency_range(std::span<const std::string> texts) {
  if (texts.empty() || texts.size() > 2) {
    throw std::invalid_argument(
        fmt::format("expected one duration, or a minimum and a maximum, not {} values", texts.size()));
  }
  const LatencyRange range{parse_latency_bound(texts.front()), parse_latency_bound(texts.back())};
  if (range.min > range.max) {
    throw std::invalid_argument(
        fmt::format("the minimum {} exceeds the maximum {}", texts.front(), texts.back()));
  }
  return range;
}

Duration draw_latency(LatencyRange range, double spread, std::mt19937_64& generator) {
  const auto value_count = static_cast<std::uint64_t>((range.max - range.min).count()) + 1;
  const Duration base = range.min + Duration{static_cast<Duration::rep>(generator() % value_count)};
  const auto latency = base * std::exp(spread * draw_standard_normal(generator));
  return latency < max_latency ? std::chrono::round<Duration>(latency) : max_latency;
}

}  // namespace tsugi::sim
