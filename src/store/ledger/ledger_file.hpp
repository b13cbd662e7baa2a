#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

#include "core/attempt_record.hpp"
#include "store/shared_file.hpp"

namespace tsugi::store {

/// Modifies the ledger table on the calling thread. Throws `StoreError`.
class LedgerFile {
 public:
  explicit LedgerFile(const std::filesystem::path& path);

  /// Commits `rows` atomically. Returns the number skipped for a duplicate id and step.
  std::size_t append(std::span<const AttemptRecord> rows);
  /// Deletes one batch of the oldest requests that started before `cutoff`. Returns the row count.
  std::size_t prune(WallTime cutoff);

 private:
  std::shared_ptr<SharedFile> file_;
};

}  // namespace tsugi::store
