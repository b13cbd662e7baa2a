#include "store/embedded/record_table.hpp"

namespace tsugi::store {
namespace {

/// "tsgc".
constexpr std::int32_t records_application_id = 0x74736763;
/// Values up to this size are never evicted: losing a marker could run a job twice.
constexpr std::size_t max_small_value_size = 512;

}  // namespace

const Schema& get_record_schema() {
  static const Schema schema{
      .name = "content store",
      .application_id = records_application_id,
      .create_sql =
          "CREATE TABLE records (age INTEGER PRIMARY KEY, key TEXT UNIQUE, expires INTEGER, size INTEGER,"
          " large INTEGER, value BLOB);"
          "CREATE INDEX records_by_expiry ON records (expires);"
          "CREATE INDEX large_records ON records (age) WHERE large;"
          "CREATE TABLE sizes (large INTEGER PRIMARY KEY, bytes INTEGER); INSERT INTO sizes VALUES (0, 0), "
          "(1, 0);"
          "CREATE TRIGGER added AFTER INSERT ON records BEGIN"
          " UPDATE sizes SET bytes = bytes + new.size WHERE large = new.large; END;"
          "CREATE TRIGGER deleted AFTER DELETE ON records BEGIN"
          " UPDATE sizes SET bytes = bytes - old.size WHERE large = old.large; END;"};
  return schema;
}

RecordTable::RecordTable(Database& database, WallTime now, std::size_t max_bytes)
    : database_(database),
      now_(now.time_since_epoch().count()),
      max_bytes_(static_cast<std::int64_t>(max_bytes)) {
  database_.execute("PRAGMA secure_delete = ON");
}

RecordTable::Records::Value RecordTable::get(const std::string& key) {
  Statement select(database_, "SELECT value FROM records WHERE key = ? AND expires > ?");
  return select.run({key, now_}) ? Records::Value(select.get_text(0)) : std::nullopt;
}

std::optional<RecordTable::Records::CasResult> RecordTable::compare_and_swap(
    const Records::CasRequest& request) {
  if (Records::Value current = get(request.key); current != request.expected) {
    return Records::CasResult{.swapped = false, .current = std::move(current)};
  }
  const auto size =
      static_cast<std::int64_t>(request.desired ? request.key.size() + request.desired->size() : 0);
  while (request.desired && !has_capacity(request.key, size)) {
    if (delete_expired() == 0) {
      return std::nullopt;
    }
  }
  Statement(database_, "DELETE FROM records WHERE key = ?").run({request.key});
  if (request.desired) {
    evict_for_insert(size);
    const std::int64_t large = request.desired->size() > max_small_value_size ? 1 : 0;
    Statement(database_, "INSERT INTO records VALUES (NULL, ?, ?, ?, ?, CAST(? AS BLOB))")
        .run({request.key, now_ + request.ttl.count(), size, large, *request.desired});
  }
  return Records::CasResult{.swapped = true, .current = {}};
}

std::size_t RecordTable::purge() {
  Statement(database_, "DELETE FROM records WHERE expires <= ?").run({now_});
  database_.execute("DELETE FROM records");
  return static_cast<std::size_t>(database_.get_changed_row_count());
}

std::size_t RecordTable::delete_expired() {
  Statement(database_,
            "DELETE FROM records WHERE age IN (SELECT age FROM records WHERE expires <= ? LIMIT 200)")
      .run({now_});
  return static_cast<std::size_t>(database_.get_changed_row_count());
}

bool RecordTable::has_capacity(const std::string& key, std::int64_t size) {
  Statement small_bytes(database_,
                        "SELECT bytes - coalesce((SELECT size FROM records WHERE key = ? AND NOT large), 0)"
                        " FROM sizes WHERE NOT large");
  return small_bytes.run({key}) && small_bytes.get_integer(0) + size <= max_bytes_;
}

void RecordTable::evict_for_insert(std::int64_t size) {
  while (database_.query_integer("SELECT sum(bytes) FROM sizes") + size > max_bytes_) {
    if (delete_expired() > 0) {
      continue;
    }
    database_.execute(
        "DELETE FROM records WHERE age = (SELECT age FROM records WHERE large ORDER BY age LIMIT 1)");
    if (database_.get_changed_row_count() == 0) {
      database_.fail("has sizes that do not match its records");
    }
  }
}

}  // namespace tsugi::store
