#pragma once

#include <optional>

#include "admission/latency_tracker.hpp"

namespace tsugi::admission {

/// What a stream has just shown.
enum class StreamActivity : std::uint8_t {
  text,
  /// Reasoning, a tool call or other output, after which any pause may be normal.
  other,
};

/// Times one call: records its samples, and judges its silence against its class.
class CallMonitor {
 public:
  struct Overdue {
    /// If false, the verdict rests on a default delay.
    bool has_history;
  };

  CallMonitor(LatencyTracker& tracker, const LatencyClass& latency_class, MonotonicTime now)
      : tracker_(tracker), class_(latency_class), last_activity_(now) {}

  void on_activity(StreamActivity activity, MonotonicTime now);
  /// Restarts the wait, for a delay that is not the provider's.
  void restart(MonotonicTime now) { last_activity_ = now; }
  /// The reply is complete.
  void on_answer(MonotonicTime now);
  /// The call was cancelled or timed out.
  void on_abandonment(MonotonicTime now);

  /// Zero while any pause may be normal.
  Duration get_silence(MonotonicTime now) const { return phase_ ? now - last_activity_ : Duration{}; }
  /// Whether the silence exceeds `scale` times the delay that its class allows.
  std::optional<Overdue> check(const HedgingConfig& config, double scale, bool is_degraded,
                               MonotonicTime now) const;
  /// Whether a client that leaves now has waited longer than the call should take.
  bool is_slow(MonotonicTime now) const;

 private:
  LatencyTracker& tracker_;
  LatencyClass class_;
  /// Absent after `StreamActivity::other`.
  std::optional<LatencyPhase> phase_ = LatencyPhase::first_output;
  MonotonicTime last_activity_;
  std::optional<Duration> max_gap_;
};

}  // namespace tsugi::admission
