#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>

#include "admission/store.hpp"

namespace tsugi::store {

using WallClock = std::function<WallTime()>;

/// How a process uses the spend tables of a file.
enum class SpendRole : std::uint8_t {
  /// Enforces limits or slots, so no other gateway may use the file.
  enforcer,
  /// Only adds to the totals, and shares the file with other counters. A request that needs the store gets
  /// `store_unavailable`.
  counter,
  /// A CLI command; admits no calls.
  command,
};

/// Uses the file `ledger`. Throws `StoreError` if it is unusable or another gateway's role conflicts with
/// `role`.
std::shared_ptr<admission::SpendStore> open_embedded_spend(const std::filesystem::path& ledger,
                                                           SpendRole role, WallClock now = get_wall_time);

/// Uses a file next to `ledger`, created by the first write. Above `max_bytes`, the oldest large values are
/// evicted; a write that still exceeds it fails as if the store were unavailable.
std::shared_ptr<admission::RecordStore> open_embedded_records(const std::filesystem::path& ledger,
                                                              std::size_t max_bytes,
                                                              WallClock now = get_wall_time);

}  // namespace tsugi::store
