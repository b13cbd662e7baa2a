#pragma once

#include <filesystem>
#include <functional>
#include <vector>

#include "core/attempt_record.hpp"
#include "store/ledger/ledger_query.hpp"
#include "store/sqlite.hpp"

namespace tsugi::store {

/// Reads a ledger, also while a gateway writes to it. Throws `StoreError`.
class LedgerReader {
 public:
  explicit LedgerReader(const std::filesystem::path& path);
  /// Merges several files. A row that occurs in more than one is read once.
  explicit LedgerReader(const std::vector<std::filesystem::path>& paths);

  /// Streams the rows that match `query` to `visitor`, ordered by request and then by step.
  void for_each(const LedgerQuery& query, const std::function<void(const AttemptRecord&)>& visitor);
  /// The smallest range that covers all rows within `bounds`. With no rows, `last` < `first`.
  SerialRange find_serial_range(SerialRange bounds);
  /// Returns the attempts of `request` in order, each followed by the summary calls that it triggered.
  std::vector<AttemptRecord> read_attempts(RequestId request);

 private:
  std::vector<Database> files_;
};

}  // namespace tsugi::store
