#pragma once

#include <condition_variable>
#include <cstdint>
#include <filesystem>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <utility>

#include "core/units.hpp"
#include "store/spend_stop_state.hpp"
#include "store/sqlite.hpp"

namespace tsugi::store::redis {

/// The totals that this node last read from one Redis, used to restore them after data loss. A background
/// thread saves them to a file.
class SpendCheckpoint {
 public:
  /// A day and an account's name.
  using Key = std::pair<Day, std::string>;

  struct Totals {
    /// When the Redis that held them was last empty, by the server clock.
    std::int64_t epoch = 0;
    Money charged;
    Money refunded;
  };

  struct Row {
    Totals totals;
    /// This process's open reservations.
    Money held;
    /// Reservations that an earlier process left open.
    Money orphaned;
    WallTime updated_at;
  };

  /// `store` identifies the Redis. Without `admits_calls`, only the stop state is saved. Throws `StoreError`.
  SpendCheckpoint(const std::filesystem::path& file, std::string store, bool admits_calls);

  // `try_update` returns false, and changes nothing, if `charged` or `version` has decreased.
  bool try_update(const Key& key, Totals totals);
  bool try_update(SpendStopState stop);
  /// A negative amount releases.
  void add_held(const Key& key, Money amount);

  Money get_charged(const Key& key) const;
  SpendStopState get_stop_state() const;
  std::map<Key, Row> get_rows() const;

 private:
  void load();
  void run_save_loop(const std::stop_token& stop);
  void save();
  void write(const std::map<Key, Row>& rows, SpendStopState stop);
  void prune_old_rows();

  Database database_;
  std::string store_;
  bool admits_calls_;
  mutable std::mutex mutex_;
  std::condition_variable_any wakeup_;
  std::map<Key, Row> rows_;
  std::set<Key> dirty_keys_;
  SpendStopState stop_;
  // These three are accessed only by `save_thread_`.
  std::int64_t saved_stop_version_ = 0;
  bool failing_ = false;
  WallTime next_prune_;
  std::jthread save_thread_;
};

}  // namespace tsugi::store::redis
