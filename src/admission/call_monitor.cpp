#include "admission/call_monitor.hpp"

#include <algorithm>

namespace tsugi::admission {
namespace {

constexpr Duration no_history_delay = std::chrono::seconds{10};
/// A client that leaves sooner says nothing about the provider.
constexpr Duration min_abandonment_time{500};

}  // namespace

void CallMonitor::on_activity(StreamActivity activity, MonotonicTime now) {
  if (phase_ == LatencyPhase::first_output) {
    tracker_.record(class_, LatencyPhase::first_output, now - last_activity_, false, now);
  } else if (phase_) {
    max_gap_ = std::max(max_gap_.value_or(Duration{}), now - last_activity_);
  }
  if (activity == StreamActivity::text && !max_gap_) {
    max_gap_.emplace();
  }
  phase_ = activity == StreamActivity::text ? std::optional{LatencyPhase::gap} : std::nullopt;
  last_activity_ = now;
}

void CallMonitor::on_answer(MonotonicTime now) {
  on_activity(StreamActivity::other, now);
  if (max_gap_) {
    tracker_.record(class_, LatencyPhase::gap, *max_gap_, false, now);
  }
}

void CallMonitor::on_abandonment(MonotonicTime now) {
  if (phase_) {
    tracker_.record(class_, *phase_, std::max(get_silence(now), max_gap_.value_or(Duration{})), true, now);
  }
}

std::optional<CallMonitor::Overdue> CallMonitor::check(const HedgingConfig& config, double scale,
                                                       bool is_degraded, MonotonicTime now) const {
  const Duration silence = get_silence(now);
  if (!phase_ || silence < config.min_delay) {
    return std::nullopt;
  }
  const auto quantiles = tracker_.get_quantiles(class_.key, *phase_);
  if (!quantiles && !class_.is_normally_prompt && !is_degraded) {
    return std::nullopt;
  }
  Duration delay = std::max(no_history_delay, config.min_delay);
  if (quantiles) {
    // The length of a non-streaming reply adds to its spread. A continuation costs more than a restart, and a
    // model may pause before a tool call.
    const bool is_gap = phase_ == LatencyPhase::gap;
    delay =
        std::max(config.min_delay * (is_gap ? 3 : 1), quantiles->p95 * (class_.streamed && !is_gap ? 2 : 3));
    // A new slow mode shows in the tail long before it moves the 95th percentile.
    delay = std::clamp(quantiles->observed_p99 * 5 / 4, delay, delay * 4);
  }
  return silence >= delay * scale ? std::optional{Overdue{quantiles.has_value()}} : std::nullopt;
}

bool CallMonitor::is_slow(MonotonicTime now) const {
  if (phase_ != LatencyPhase::first_output || get_silence(now) < min_abandonment_time) {
    return false;
  }
  const auto quantiles = tracker_.get_quantiles(class_.key, *phase_);
  return !quantiles || get_silence(now) > quantiles->p95;
}

}  // namespace tsugi::admission
