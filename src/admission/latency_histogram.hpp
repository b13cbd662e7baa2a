#pragma once

#include <array>
#include <iosfwd>
#include <optional>

#include "core/units.hpp"

namespace tsugi::admission {

/// A distribution of recent durations, in which older samples lose weight.
class LatencyHistogram {
 public:
  struct Quantiles {
    /// The 95th percentile among calls that end at all, by the Kaplan-Meier estimate.
    Duration p95;
    /// The 99th percentile of the uncensored samples.
    Duration observed_p99;
  };

  /// `is_censored`: the wait was abandoned, so the true duration is longer than `duration`.
  void add(Duration duration, bool is_censored);
  bool has_history() const { return event_count_ >= min_events; }
  /// Absent unless `has_history`.
  std::optional<Quantiles> get_quantiles() const;

  friend std::ostream& operator<<(std::ostream& out, const LatencyHistogram& histogram);
  /// Sets the stream's fail bit if a value is invalid.
  friend std::istream& operator>>(std::istream& in, LatencyHistogram& histogram);

 private:
  static constexpr int min_events = 20;

  /// Four buckets for each doubling, from 16 ms to 17 minutes.
  struct Bucket {
    float events = 0;
    float censored = 0;
  };

  std::array<Bucket, 64> buckets_{};
  float total_weight_ = 0;
  /// Saturates at `min_events`.
  int event_count_ = 0;
};

}  // namespace tsugi::admission
