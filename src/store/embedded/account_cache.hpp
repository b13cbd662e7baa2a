#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "store/embedded/spend_tables.hpp"

namespace tsugi::store {

/// In-memory account balances and the part of each that the file's lease covers. No I/O, no locking.
class AccountCache {
 public:
  using Rows = std::vector<std::pair<AccountKey, SpendRow>>;

  /// Returns nullopt if an account with a limit has not been loaded from the file.
  std::optional<admission::ReservationResult> check_spend_limit(const admission::ReservationRequest& request,
                                                                Money amount);
  bool is_covered_by_lease(const admission::ReservationRequest& request, Money amount);
  admission::Reservation reserve(const admission::ReservationRequest& request, Money amount);
  /// Returns true if the charge exceeds the lease.
  bool settle(const admission::Reservation& reservation, Money cost);

  /// Schedules the account to be loaded in the next transaction.
  void schedule_load(Day day, const std::string& name);
  /// Schedules every account to be reloaded and rewritten.
  void invalidate_cache();
  std::vector<AccountKey> get_unloaded_keys() const;
  /// Returns the spend of earlier runs that is missing from the file.
  Money load_account(const AccountKey& key, StoredAccount stored);
  /// Returns the rows to write. A lease shrinks immediately, and grows only in `on_commit`.
  Rows collect_changes(bool with_headroom);
  void on_commit();
  /// Starts a new usage period, and evicts accounts that can be reloaded from the file.
  void advance_period(Day today);

 private:
  struct UsageSample {
    int call_count = 0;
    Money cost;
    Money max_reserved;
  };

  struct Entry {
    AccountKey key;
    std::optional<Money> limit;
    /// Spent and reserved by this process.
    admission::Balance own;
    Money others_spent;
    int open_calls = 0;
    /// Upper bound that `own` may reach without a write.
    Money lease;
    std::optional<SpendRow> written = SpendRow{};
    /// The newest period is first.
    std::array<UsageSample, 3> usage;
    /// Loaded from any file; loaded from the current file.
    bool ever_loaded = false;
    bool loaded = false;
    bool active = false;

    Money get_used() const { return own.spent + own.reserved; }
    Money compute_headroom() const;
    bool is_idle() const;
  };

  Entry* find_entry(Day day, const std::string& name);
  Entry& touch_entry(Day day, const std::string& name);
  void activate(Entry& entry);

  std::map<Day, std::unordered_map<std::string, Entry>> days_;
  /// The entries that the next commit must examine.
  std::vector<Entry*> active_;
};

}  // namespace tsugi::store
