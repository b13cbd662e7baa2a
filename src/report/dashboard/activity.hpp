#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "core/attempt_record.hpp"

namespace tsugi::report {

struct ModelTotals {
  std::int64_t calls = 0;
  std::int64_t failures = 0;
  /// Requests for another model that this one served.
  std::int64_t served_as_fallback = 0;
  /// Requests for this model that another served.
  std::int64_t served_by_fallback = 0;
  Duration latency{};
  Money cost;

  void add(const ModelTotals& other);
};

/// Aggregates of the requests that started in one time interval.
struct ActivityTotals {
  std::array<std::int64_t, enum_count<Ending>> endings{};
  std::array<std::int64_t, enum_count<FailureClass>> classes{};
  std::int64_t recovered = 0;
  std::int64_t fallback_count = 0;
  std::int64_t slots_used = 0;
  std::int64_t pinned_successes = 0;
  std::int64_t unpriced_calls = 0;
  Money cost;
  Money repair_cost;
  std::map<std::string, ModelTotals, std::less<>> models;

  /// Model names are client-controlled, so those beyond `max_models` share one entry.
  ModelTotals& get_model_totals(std::string_view name);
  void add(const ActivityTotals& other);
};

struct Activity {
  WallTime start;
  Duration bar_width{};
  std::vector<ActivityTotals> bars;
  ActivityTotals total;
  ActivityTotals today;
  /// False while older rows remain unread.
  bool complete = true;
};

/// Caches the last day of a ledger as per-slice aggregates, so that a refresh reads mostly new rows.
/// Thread-safe.
class ActivityCache {
 public:
  static constexpr Duration slice_width = std::chrono::seconds{5};

  struct Query {
    std::filesystem::path ledger;
    WallTime now;
    /// A multiple of `slice_width`.
    Duration bar_width{};
    int bars = 0;
    std::function<bool(WallTime)> is_today;
  };

  /// Blocks. Throws `store::StoreError`.
  Activity read(const Query& query);

 private:
  struct Slice {
    WallTime read_at;
    ActivityTotals totals;
  };

  /// Returns false if `max_backfill_time` was exceeded.
  bool refresh(const Query& query, WallTime oldest);

  std::mutex mutex_;
  std::filesystem::path ledger_;
  std::map<WallTime, Slice> slices_;
};

}  // namespace tsugi::report
