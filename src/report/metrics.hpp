#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "admission/upstream_health_tracker.hpp"
#include "core/admission_rejection.hpp"
#include "core/attempt_record.hpp"
#include "core/model.hpp"

namespace tsugi::report {

/// The counters of one model label.
struct ModelCounters;

/// Values sampled at scrape time.
struct GaugeValues {
  struct Spend {
    Money spent;
    Money reserved;
    bool stopped = false;
  };

  std::vector<admission::UpstreamHealthTracker::HealthSnapshot> health_snapshots;
  /// Unset if the store is unavailable.
  std::optional<Spend> spend;
  std::optional<Money> limit;
  std::uint64_t dropped_rows = 0;
};

/// Process-wide counters, which survive a reload. Thread-safe.
class Metrics {
 public:
  Metrics();
  ~Metrics();

  /// Registers `label` permanently as a `model` label value, so it must come from the settings.
  ModelCounters& get_counters(const std::string& label);
  /// Returns the Prometheus text format.
  std::string format_text(const GaugeValues& gauges) const;

 private:
  mutable std::mutex mutex_;
  std::map<std::string, std::unique_ptr<ModelCounters>, std::less<>> counters_;
};

/// Lock-free recorder for one settings snapshot. Models not in `configured_models` share one label.
class MetricsRecorder {
 public:
  MetricsRecorder(Metrics& metrics, const std::vector<const ModelSpec*>& configured_models);

  /// `elapsed` is the time since the request arrived.
  void record_attempt(const ModelSpec& requested, const AttemptRecord& row, Duration elapsed) const;
  void record_rejection(const ModelSpec& model, AdmissionRejection::Cause cause) const;
  /// For the attempt that follows a switch. `outcome` is absent if it has no class.
  void record_switch_result(const ModelSpec& model, std::optional<FailureClass> outcome) const;

 private:
  ModelCounters& find_counters(std::string_view model) const;

  ModelCounters* other_counters_;
  /// Avoids a lookup by name on the fast path.
  std::unordered_map<const ModelSpec*, ModelCounters*> by_address_;
  std::unordered_map<std::string_view, ModelCounters*> by_name_;
};

}  // namespace tsugi::report
