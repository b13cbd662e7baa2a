#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

#include "core/admission_rejection.hpp"
#include "core/attempt_record.hpp"

namespace tsugi::report {

/// The label of every model that is not in the settings.
inline constexpr std::string_view other_models_label = "_other";

class AtomicCounter {
 public:
  void add(std::int64_t amount = 1) {
    // Most amounts are zero, and a write would invalidate the cache line for other threads.
    if (amount > 0) {
      value_.fetch_add(static_cast<std::uint64_t>(amount), std::memory_order_relaxed);
    }
  }
  std::uint64_t get_value() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> value_{0};
};

/// One counter per enumerator.
template <class Enum>
struct CountersByEnum : std::array<AtomicCounter, enum_count<Enum>> {
  void add(Enum value) { this->at(static_cast<std::size_t>(value)).add(); }
};

/// One counter per failure class, plus a last one for unclassified calls.
struct CountersByClass : std::array<AtomicCounter, enum_count<FailureClass> + 1> {
  void add(std::optional<FailureClass> kind) { (kind ? at(static_cast<std::size_t>(*kind)) : back()).add(); }
};

struct LatencyHistogram {
  static constexpr auto bounds_ms = std::to_array<std::int64_t>(
      {50, 100, 250, 500, 1'000, 2'500, 5'000, 10'000, 30'000, 60'000, 120'000, 300'000, 600'000});

  void add(Duration time) {
    const auto* bound = std::ranges::lower_bound(bounds_ms, time.count());
    buckets.at(static_cast<std::size_t>(bound - bounds_ms.begin())).add();
    sum_ms.add(time.count());
  }

  AtomicCounter sum_ms;
  /// Not cumulative. The last bucket is unbounded.
  std::array<AtomicCounter, bounds_ms.size() + 1> buckets;
};

struct ModelCounters {
  // Attributed to the requested model.
  CountersByEnum<Ending> requests;
  AtomicCounter recovered;
  AtomicCounter fallback_answers;
  AtomicCounter without_session;
  LatencyHistogram request_time;
  CountersByEnum<Repair> repairs;
  CountersByClass switches;

  // Attributed to the attempt's target model.
  CountersByClass attempts;
  LatencyHistogram attempt_time;
  /// Input, cache read, cache write, output.
  std::array<AtomicCounter, 4> tokens;
  AtomicCounter cost;
  AtomicCounter repair_cost;
  AtomicCounter opening_slots;
  AtomicCounter opening_successes;
  CountersByClass switch_results;
  CountersByEnum<AdmissionRejection::Cause> rejections;
};

}  // namespace tsugi::report
