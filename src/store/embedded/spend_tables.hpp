#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "admission/store.hpp"
#include "store/embedded/writer_lock.hpp"
#include "store/spend_stop_state.hpp"
#include "store/sqlite.hpp"

namespace tsugi::store {

struct AccountKey {
  Day day;
  std::string name;
};

/// One writer's share of an account. After the writer exits, all three amounts count as spent.
struct SpendRow {
  Money spent;
  Money reserved;
  /// Additional amount that the writer may use without another write.
  Money headroom;

  Money get_upper_bound() const { return spent + reserved + headroom; }
  bool operator==(const SpendRow&) const = default;
};

struct StoredAccount {
  Money own_spent;
  Money others_spent;
};

struct SessionRow {
  int used = 0;
  WallTime last_seen;
};

/// The SQL for spend and slots, within the caller's transaction. Throws `StoreError`.
class SpendTables {
 public:
  SpendTables(Database& database, const WriterLock& lock) : database_(database), lock_(lock) {}

  /// The global and client key accounts, from `first_day` onward.
  std::vector<AccountKey> list_accounts_since(Day first_day);
  std::vector<StoredAccount> read(const std::vector<AccountKey>& accounts);
  std::vector<SessionRow> read(const std::vector<std::string>& sessions);
  void write(const std::vector<std::pair<AccountKey, SpendRow>>& accounts);
  void write(const std::vector<std::pair<std::string, SessionRow>>& sessions);
  /// Adds `lost`, the spend of earlier runs that is missing from the file.
  void restore(const AccountKey& account, Money lost);
  admission::DayTotal get_total(Day day);

  SpendStopState get_stop_state();
  void set_stop_state(SpendStopState stop);
  bool is_seen_by_all_writers(SpendStopState stop);
  /// The number of this writer's commits that the file contains.
  std::int64_t get_commit_count();
  void record_commit(std::int64_t commit_count, SpendStopState seen_stop);

  /// Deletes one batch of old rows. Returns true if more may remain.
  bool prune(WallTime now);

 private:
  Database& database_;
  const WriterLock& lock_;
};

}  // namespace tsugi::store
