#include "store/redis/spend_checkpoint.hpp"

#include <algorithm>

#include <spdlog/spdlog.h>

#include "store/schema.hpp"

namespace tsugi::store::redis {
namespace {

constexpr Duration save_interval{250};
/// Shorter than the TTL of a day's keys, so that their expiry is not mistaken for data loss.
constexpr std::chrono::days checkpoint_row_ttl{3};

Schema make_checkpoint_schema() {
  return {.name = "Redis spend checkpoint", .application_id = 0x74735264, .create_sql = R"(
    CREATE TABLE totals (
      store TEXT NOT NULL, day INTEGER NOT NULL, account TEXT NOT NULL, epoch INTEGER NOT NULL,
      charged INTEGER NOT NULL, refunded INTEGER NOT NULL, held INTEGER NOT NULL, changed INTEGER NOT NULL,
      PRIMARY KEY (store, day, account)) STRICT, WITHOUT ROWID;
    CREATE TABLE stops (store TEXT PRIMARY KEY, stopped INTEGER NOT NULL, version INTEGER NOT NULL) STRICT;
  )"};
}

std::int64_t get_retention_cutoff() {
  return (get_wall_time() - checkpoint_row_ttl).time_since_epoch().count();
}

}  // namespace

SpendCheckpoint::SpendCheckpoint(const std::filesystem::path& file, std::string store, bool admits_calls)
    : database_(open_for_writing(file, make_checkpoint_schema())),
      store_(std::move(store)),
      admits_calls_(admits_calls) {
  load();
  save_thread_ = std::jthread{[this](const std::stop_token& stop) { run_save_loop(stop); }};
}

void SpendCheckpoint::load() {
  Statement totals{database_,
                   "SELECT day, account, epoch, charged, refunded, held, changed FROM totals "
                   "WHERE store = ? AND changed >= ?"};
  for (bool has_row = totals.run({store_, get_retention_cutoff()}); has_row; has_row = totals.step()) {
    Row& row = rows_[{Day{std::chrono::days{totals.get_integer(0)}}, totals.get_text(1)}];
    row.totals = {totals.get_integer(2), Money{totals.get_integer(3)}, Money{totals.get_integer(4)}};
    // When a CLI command runs, the gateway that holds these reservations may still be running.
    row.orphaned = Money{admits_calls_ ? totals.get_integer(5) : 0};
    row.updated_at = WallTime{Duration{totals.get_integer(6)}};
  }
  Statement stops{database_, "SELECT stopped, version FROM stops WHERE store = ?"};
  if (stops.run({store_})) {
    stop_ = {stops.get_integer(0) != 0, stops.get_integer(1)};
  }
  saved_stop_version_ = stop_.version;
}

bool SpendCheckpoint::try_update(const Key& key, Totals totals) {
  const std::scoped_lock lock{mutex_};
  Row& row = rows_[key];
  if (totals.charged < row.totals.charged) {
    return false;
  }
  const bool epoch_changed = totals.epoch != row.totals.epoch;
  if (epoch_changed || totals.charged != row.totals.charged || totals.refunded != row.totals.refunded) {
    row = {.totals = totals, .held = row.held, .orphaned = Money{}, .updated_at = get_wall_time()};
    dirty_keys_.insert(key);
  }
  return true;
}

bool SpendCheckpoint::try_update(SpendStopState stop) {
  const std::scoped_lock lock{mutex_};
  if (stop.version < stop_.version) {
    return false;
  }
  stop_ = stop;
  return true;
}

void SpendCheckpoint::add_held(const Key& key, Money amount) {
  const std::scoped_lock lock{mutex_};
  Row& row = rows_[key];
  row.held += amount;
  row.updated_at = get_wall_time();
  dirty_keys_.insert(key);
}

Money SpendCheckpoint::get_charged(const Key& key) const {
  const std::scoped_lock lock{mutex_};
  const auto it = rows_.find(key);
  return it == rows_.end() ? Money{} : it->second.totals.charged;
}

SpendStopState SpendCheckpoint::get_stop_state() const {
  const std::scoped_lock lock{mutex_};
  return stop_;
}

std::map<SpendCheckpoint::Key, SpendCheckpoint::Row> SpendCheckpoint::get_rows() const {
  const std::scoped_lock lock{mutex_};
  return rows_;
}

void SpendCheckpoint::run_save_loop(const std::stop_token& stop) {
  for (bool is_last = false; !is_last;) {
    std::unique_lock lock{mutex_};
    is_last = wakeup_.wait_for(lock, stop, save_interval, [&] { return stop.stop_requested(); });
    lock.unlock();
    save();
  }
}

void SpendCheckpoint::save() {
  std::map<Key, Row> changed;
  {
    const std::scoped_lock lock{mutex_};
    for (const Key& key : std::exchange(dirty_keys_, {})) {
      if (admits_calls_) {
        changed.emplace(key, rows_[key]);
      }
    }
  }
  const SpendStopState latest = get_stop_state();
  if (changed.empty() && latest.version == saved_stop_version_) {
    return;
  }
  try {
    write(changed, latest);
    saved_stop_version_ = latest.version;
    failing_ = false;
  } catch (const StoreError& error) {
    if (!std::exchange(failing_, true)) {
      spdlog::error("cannot save the Redis spend checkpoint: {}", error.what());
    }
    const std::scoped_lock lock{mutex_};
    for (const auto& [key, row] : changed) {
      dirty_keys_.insert(key);
    }
  }
}

void SpendCheckpoint::write(const std::map<Key, Row>& rows, SpendStopState stop) {
  Transaction transaction{database_};
  // Processes may share the file, so the higher `charged` or `version` wins, not the last write.
  Statement totals{database_, R"(
    INSERT INTO totals VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT DO UPDATE
    SET epoch = ?4, charged = ?5, refunded = ?6, held = ?7, changed = ?8 WHERE ?5 >= charged)"};
  for (const auto& [key, row] : rows) {
    totals.run({store_, std::int64_t{key.first.time_since_epoch().count()}, key.second, row.totals.epoch,
                row.totals.charged.count(), row.totals.refunded.count(), (row.held + row.orphaned).count(),
                row.updated_at.time_since_epoch().count()});
  }
  Statement stops{database_, R"(
    INSERT INTO stops VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE
    SET stopped = ?2, version = ?3 WHERE ?3 > version)"};
  stops.run({store_, std::int64_t{stop.stopped ? 1 : 0}, stop.version});
  prune_old_rows();
  transaction.commit();
}

void SpendCheckpoint::prune_old_rows() {
  if (get_wall_time() < next_prune_) {
    return;
  }
  next_prune_ = get_wall_time() + std::chrono::hours{1};
  const std::int64_t cutoff = get_retention_cutoff();
  database_.execute(fmt::format("DELETE FROM totals WHERE changed < {}", cutoff));
  const std::scoped_lock lock{mutex_};
  std::erase_if(rows_, [cutoff](const auto& entry) {
    return entry.second.held == Money{} && entry.second.updated_at.time_since_epoch().count() < cutoff;
  });
}

}  // namespace tsugi::store::redis
