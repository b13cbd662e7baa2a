#pragma once

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

#include "store/ledger/ledger_reader.hpp"

namespace tsugi::store {

/// Aggregates the rows of `query` in parallel. Each thread calls `add(row)` on a copy of `initial`, and the
/// copies are merged with `+=`.
template <class Sum>
Sum aggregate_ledger(const std::vector<std::filesystem::path>& paths, const LedgerQuery& query,
                     const Sum& initial) {
  constexpr unsigned max_threads = 8;
  // Far more slices than threads, since traffic is uneven over time.
  constexpr std::int64_t slice_count = 1024;
  const SerialRange range = LedgerReader(paths).find_serial_range(query.serials);
  const std::int64_t width = ((range.last - range.first) / slice_count) + 1;
  std::atomic<std::int64_t> next{0};
  const auto worker = [&] {
    LedgerReader reader(paths);
    LedgerQuery slice = query;
    Sum sum = initial;
    for (std::int64_t index = next++; index < slice_count && index * width <= range.last - range.first;
         index = next++) {
      const std::int64_t first = range.first + (index * width);
      slice.serials = {.first = first, .last = first + std::min(width - 1, range.last - first)};
      reader.for_each(slice, [&](const AttemptRecord& row) { sum.add(row); });
    }
    return sum;
  };
  std::vector<std::future<Sum>> partial_sums(
      std::clamp(std::thread::hardware_concurrency(), 1U, max_threads));
  std::ranges::generate(partial_sums, [&] { return std::async(std::launch::async, worker); });
  Sum total = initial;
  for (std::future<Sum>& partial_sum : partial_sums) {
    total += partial_sum.get();
  }
  return total;
}

}  // namespace tsugi::store
