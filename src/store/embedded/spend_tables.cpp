#include "store/embedded/spend_tables.hpp"

#include <map>

namespace tsugi::store {
namespace {

constexpr std::chrono::days spend_retention{31};
constexpr std::int64_t spend_prune_batch_size = 1000;

template <class Time>
std::int64_t to_epoch_count(Time time) {
  return time.time_since_epoch().count();
}

}  // namespace

std::vector<AccountKey> SpendTables::list_accounts_since(Day first_day) {
  // Sessions' accounts sort after the others.
  Statement select(database_,
                   "SELECT DISTINCT day, account FROM spend WHERE day >= ? AND account < 'session:'");
  std::vector<AccountKey> accounts;
  for (bool has_row = select.run({to_epoch_count(first_day)}); has_row; has_row = select.step()) {
    accounts.push_back({Day{std::chrono::days{select.get_integer(0)}}, select.get_text(1)});
  }
  return accounts;
}

std::vector<StoredAccount> SpendTables::read(const std::vector<AccountKey>& accounts) {
  Statement select(database_,
                   "SELECT sum(spent) FILTER (WHERE writer = ?3), sum(spent + reserved + headroom)"
                   " FILTER (WHERE writer != ?3) FROM spend WHERE day = ?1 AND account = ?2");
  std::vector<StoredAccount> stored;
  for (const AccountKey& account : accounts) {
    select.run({to_epoch_count(account.day), account.name, lock_.get_writer_id()});
    stored.push_back(
        {.own_spent = Money{select.get_integer(0)}, .others_spent = Money{select.get_integer(1)}});
  }
  return stored;
}

std::vector<SessionRow> SpendTables::read(const std::vector<std::string>& sessions) {
  Statement select(database_, "SELECT used, seen FROM sessions WHERE session = ?");
  std::vector<SessionRow> rows;
  for (const std::string& session : sessions) {
    SessionRow& row = rows.emplace_back();
    if (select.run({session})) {
      row = {.used = static_cast<int>(select.get_integer(0)),
             .last_seen = WallTime{Duration{select.get_integer(1)}}};
    }
  }
  return rows;
}

void SpendTables::write(const std::vector<std::pair<AccountKey, SpendRow>>& accounts) {
  Statement replace(database_, "REPLACE INTO spend VALUES (?, ?, ?, ?, ?, ?)");
  for (const auto& [account, row] : accounts) {
    replace.run({to_epoch_count(account.day), account.name, lock_.get_writer_id(), row.spent.count(),
                 row.reserved.count(), row.headroom.count()});
  }
}

void SpendTables::write(const std::vector<std::pair<std::string, SessionRow>>& sessions) {
  Statement replace(database_, "REPLACE INTO sessions VALUES (?, ?, ?)");
  for (const auto& [session, row] : sessions) {
    replace.run({session, std::int64_t{row.used}, to_epoch_count(row.last_seen)});
  }
}

void SpendTables::restore(const AccountKey& account, Money lost) {
  Statement(database_,
            "INSERT INTO spend VALUES (?1, ?2, 0, ?3, 0, 0) ON CONFLICT DO UPDATE SET spent = spent + ?3")
      .run({to_epoch_count(account.day), account.name, lost.count()});
}

admission::DayTotal SpendTables::get_total(Day day) {
  Statement select(database_,
                   "SELECT account, writer, spent, reserved, headroom FROM spend"
                   " WHERE day = ? AND account < 'session:'");
  std::map<std::string, admission::Balance> balances;
  for (bool has_row = select.run({to_epoch_count(day)}); has_row; has_row = select.step()) {
    const SpendRow row{Money{select.get_integer(2)}, Money{select.get_integer(3)},
                       Money{select.get_integer(4)}};
    const bool running = lock_.is_running(select.get_integer(1));
    admission::Balance& balance = balances[select.get_text(0)];
    balance.spent += running ? row.spent : row.get_upper_bound();
    balance.reserved += running ? row.reserved : Money{};
  }
  admission::DayTotal result{.stopped = get_stop_state().stopped, .global = balances[""], .keys = {}};
  balances.erase("");
  for (const auto& [account, balance] : balances) {
    result.keys.push_back({account, balance});
  }
  return result;
}

SpendStopState SpendTables::get_stop_state() {
  Statement select(database_, "SELECT stopped, version FROM spend_stop");
  if (!select.step()) {
    database_.fail("has no row in table spend_stop");
  }
  return {.stopped = select.get_integer(0) != 0, .version = select.get_integer(1)};
}

void SpendTables::set_stop_state(SpendStopState stop) {
  Statement(database_, "UPDATE spend_stop SET stopped = ?, version = ?")
      .run({std::int64_t{stop.stopped ? 1 : 0}, stop.version});
}

bool SpendTables::is_seen_by_all_writers(SpendStopState stop) {
  Statement select(database_, "SELECT writer FROM spend_writers WHERE stop_seen >= ?");
  std::vector<std::int64_t> updated_writers;
  for (bool has_row = select.run({stop.version}); has_row; has_row = select.step()) {
    updated_writers.push_back(select.get_integer(0));
  }
  return !lock_.is_any_other_running(std::move(updated_writers));
}

std::int64_t SpendTables::get_commit_count() {
  Statement select(database_, "SELECT commits FROM spend_writers WHERE writer = ?");
  return select.run({lock_.get_writer_id()}) ? select.get_integer(0) : 0;
}

void SpendTables::record_commit(std::int64_t commit_count, SpendStopState seen_stop) {
  Statement(database_, "REPLACE INTO spend_writers VALUES (?, ?, ?)")
      .run({lock_.get_writer_id(), commit_count, seen_stop.version});
}

bool SpendTables::prune(WallTime now) {
  Statement writers(database_, "SELECT writer FROM spend_writers");
  while (writers.step()) {
    if (const std::int64_t writer = writers.get_integer(0); !lock_.is_running(writer)) {
      Statement(database_, "DELETE FROM spend_writers WHERE writer = ?").run({writer});
    }
  }
  Statement(database_,
            "DELETE FROM sessions WHERE session IN (SELECT session FROM sessions WHERE seen < ? LIMIT ?)")
      .run({to_epoch_count(now - admission::session_idle_ttl), spend_prune_batch_size});
  const bool more_sessions = database_.get_changed_row_count() == spend_prune_batch_size;
  Statement(database_,
            "DELETE FROM spend WHERE (day, account, writer) IN"
            " (SELECT day, account, writer FROM spend WHERE day < ? LIMIT ?)")
      .run({to_epoch_count(std::chrono::floor<std::chrono::days>(now) - spend_retention),
            spend_prune_batch_size});
  return more_sessions || database_.get_changed_row_count() == spend_prune_batch_size;
}

}  // namespace tsugi::store
