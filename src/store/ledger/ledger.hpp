#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>

#include "core/attempt_record.hpp"

namespace tsugi::store {

/// Writes the ledger. A background thread commits the rows in batches.
class Ledger {
 public:
  /// About 80 MB of rows.
  static constexpr std::size_t default_max_backlog = 200'000;

  /// Creates the file and its directory if missing. Throws `StoreError` if it is unusable. While writes fail,
  /// up to `max_backlog` rows are queued; later ones are dropped, counted and logged.
  explicit Ledger(const std::filesystem::path& path, std::size_t max_backlog = default_max_backlog);
  Ledger(const Ledger&) = delete;
  Ledger& operator=(const Ledger&) = delete;
  /// Flushes.
  ~Ledger();

  /// Thread-safe. Never blocks on disk I/O.
  void record(AttemptRecord&& attempt);
  /// Waits for one attempt to commit all rows recorded so far. Returns false if it failed.
  bool flush();
  /// Deletes rows older than `retention` now and then hourly. nullopt, the default, keeps all rows.
  void set_retention(std::optional<std::chrono::days> retention);
  /// The number of recorded rows that will never be written.
  std::uint64_t get_dropped_row_count() const;

 private:
  class Writer;
  std::unique_ptr<Writer> writer_;
};

}  // namespace tsugi::store
