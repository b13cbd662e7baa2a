#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

#include "admission/circuit_breaker.hpp"
#include "admission/latency_histogram.hpp"
#include "core/attempt_record.hpp"
#include "core/model.hpp"

namespace tsugi::admission {

/// The features of a call that determine how long it normally takes.
struct CallFeatures {
  CallKind kind = CallKind::generation;
  bool streamed = false;
  std::size_t input_bytes = 0;
  std::optional<Tokens> max_tokens;
  /// The reasoning effort that the request asks for.
  Effort effort = Effort::none;
  bool has_hosted_tools = false;
};

/// Calls to one deployment with similar features.
struct LatencyClass {
  LatencyClass(const ModelSpec& deployment, const CallFeatures& features, std::uint64_t caller_id = 0);

  std::uint64_t key;
  /// Set for a deployment of a pool, whose recent latency is tracked for each caller too.
  std::optional<std::uint64_t> caller;
  bool streamed;
  /// Long silence is suspicious even with no history: a stream with a short input, from a model that does not
  /// reason.
  bool is_normally_prompt;
};

enum class LatencyPhase : std::uint8_t {
  /// Until the first output or sign of reasoning, or until a non-streaming reply.
  first_output,
  /// The longest pause within a stream's text.
  gap,
};

/// The latency distributions of every class that this process has called. Thread-safe.
class LatencyTracker {
 public:
  void record(const LatencyClass& latency_class, LatencyPhase phase, Duration duration, bool is_censored,
              MonotonicTime now);
  /// Absent with too little history.
  std::optional<LatencyHistogram::Quantiles> get_quantiles(std::uint64_t key, LatencyPhase phase) const;
  /// For a pool: the geometric mean of the caller's latest times to first output or, if those are few or
  /// stale, of everyone's.
  std::optional<Duration> get_recent_latency(const LatencyClass& latency_class, MonotonicTime now) const;

  /// Returns the classes that have history, in a versioned text format; nullopt if nothing changed since the
  /// last call.
  std::optional<std::string> serialize_if_changed();
  /// Returns false, and changes nothing, unless `text` is entirely in that format.
  bool restore(const std::string& text);

 private:
  struct Profile {
    std::array<LatencyHistogram, 2> phases;
    MonotonicTime updated_at;
  };

  struct RecentLatency {
    double log_ms = 0;
    int count = 0;
    MonotonicTime updated_at;
    std::optional<std::uint64_t> last_slow_caller;
  };

  /// Requires `mutex_` to be locked.
  void record_recent(const LatencyClass& latency_class, Duration duration, bool is_censored,
                     MonotonicTime now);

  mutable std::mutex mutex_;
  std::unordered_map<std::uint64_t, Profile> profiles_;
  /// By class key for all callers, and by `get_caller_key` for one.
  std::unordered_map<std::uint64_t, RecentLatency> recent_;
  bool has_changed_ = false;
};

}  // namespace tsugi::admission
