#include "store/ledger/ledger_columns.hpp"

#include <array>
#include <type_traits>

#include <fmt/format.h>

namespace tsugi::store {
namespace {

/// "tsgL".
constexpr std::int32_t ledger_application_id = 0x7473674C;

template <class T>
constexpr bool is_text = NamedEnum<T> || std::is_same_v<T, std::string>;

template <class T>
Cell to_cell(const T& value) {
  if constexpr (NamedEnum<T>) {
    return name(value);
  } else if constexpr (is_text<T>) {
    return std::string_view{value};
  } else if constexpr (std::is_same_v<T, WallTime>) {
    return to_cell(value.time_since_epoch());
  } else if constexpr (std::is_integral_v<T>) {
    return std::int64_t{value};
  } else {
    return std::int64_t{value.count()};
  }
}

template <class T>
Cell to_cell(const std::optional<T>& value) {
  return value ? to_cell(*value) : Cell{};
}

template <class T>
bool from_cell(T& field, const Cell& cell) {
  const auto* stored = std::get_if<std::conditional_t<is_text<T>, std::string_view, std::int64_t>>(&cell);
  if (stored == nullptr) {
    return false;
  }
  if constexpr (NamedEnum<T>) {
    const auto value = from_name<T>(*stored);
    field = value.value_or(T{});
    return value.has_value();
  } else if constexpr (std::is_same_v<T, WallTime>) {
    field = WallTime{Duration{*stored}};
  } else {
    field = static_cast<T>(*stored);
  }
  return true;
}

template <class T>
bool from_cell(std::optional<T>& field, const Cell& cell) {
  return from_cell(field.emplace(), cell);
}

/// Defines the column for the member at `Path`. An empty or zero value is stored as NULL, which needs no
/// bind, unless the member has a different default.
template <auto... Path>
constexpr Column make_column(std::string_view name, ColumnType type) {
  return {
      .name = name,
      .type = type,
      .get =
          [](const AttemptRecord& attempt) {
            const auto& value = (attempt.*....*Path);
            using Field = std::remove_cvref_t<decltype(value)>;
            return !NamedEnum<Field> && value == Field{} ? Cell{} : to_cell(value);
          },
      .set = [](AttemptRecord& attempt, const Cell& cell) { return from_cell((attempt.*....*Path), cell); }};
}

/// Part of the primary key, which cannot be NULL.
template <auto... Path>
constexpr Column make_key_column(std::string_view name, ColumnType type) {
  Column key = make_column<Path...>(name, type);
  key.is_primary_key = true;
  key.get = [](const AttemptRecord& attempt) { return to_cell((attempt.*....*Path)); };
  return key;
}

template <auto IdMember>
constexpr Column make_parent_column(std::string_view name) {
  return {.name = name,
          .type = ColumnType::id,
          .get =
              [](const AttemptRecord& attempt) {
                return attempt.parent ? to_cell(*attempt.parent.*IdMember) : Cell{};
              },
          .set =
              [](AttemptRecord& attempt, const Cell& cell) {
                attempt.parent = attempt.parent.value_or(RequestId{});
                return from_cell(*attempt.parent.*IdMember, cell);
              }};
}

using enum ColumnType;

// Changing this table requires a new schema version, and a migration of the released one.
constexpr std::array ledger_column_table{
    make_key_column<&AttemptRecord::request, &RequestId::sequence>("serial", id),
    make_key_column<&AttemptRecord::request, &RequestId::node>("node", id),
    make_key_column<&AttemptRecord::attempt_number>("step", count),
    make_parent_column<&RequestId::sequence>("parent_serial"),
    make_parent_column<&RequestId::node>("parent_node"),
    make_column<&AttemptRecord::kind>("kind", text),
    make_column<&AttemptRecord::start_time>("started", ColumnType::time),
    make_column<&AttemptRecord::session>("session", text),
    make_column<&AttemptRecord::client_key>("key", text),
    make_column<&AttemptRecord::opening_slot>("slot", count),
    make_column<&AttemptRecord::requested_model>("model_asked", text),
    make_column<&AttemptRecord::used_model>("model_used", text),
    make_column<&AttemptRecord::status>("status", count),
    make_column<&AttemptRecord::outcome>("class", text),
    make_column<&AttemptRecord::repair>("repair", text),
    make_column<&AttemptRecord::ending>("ending", text),
    make_column<&AttemptRecord::reason>("reason", text),
    make_column<&AttemptRecord::wait>("wait_ms", count),
    make_column<&AttemptRecord::latency>("latency_ms", count),
    make_column<&AttemptRecord::sent_tokens>("submitted_tokens", count),
    make_column<&AttemptRecord::is_sent_estimated>("submitted_estimated", flag),
    make_column<&AttemptRecord::billed_usage, &Usage::input>("billed_input", count),
    make_column<&AttemptRecord::billed_usage, &Usage::cache_read>("billed_cache_read", count),
    make_column<&AttemptRecord::billed_usage, &Usage::cache_write>("billed_cache_write", count),
    make_column<&AttemptRecord::billed_usage, &Usage::cache_write_1h>("billed_cache_write_1h", count),
    make_column<&AttemptRecord::billed_usage, &Usage::output>("billed_output", count),
    make_column<&AttemptRecord::billed_usage, &Usage::reasoning>("billed_reasoning", count),
    make_column<&AttemptRecord::is_billed_estimated>("billed_estimated", flag),
    make_column<&AttemptRecord::cost>("cost", money),
    make_column<&AttemptRecord::is_repair_cost>("repair_cost", flag),
    make_column<&AttemptRecord::traceparent>("traceparent", text),
    make_column<&AttemptRecord::deployment>("deployment", text),
};

std::string make_attempts_table_sql() {
  std::string sql = "CREATE TABLE attempts (";
  for (const Column& column : ledger_column_table) {
    sql += fmt::format("{} {}, ", column.name, column.type == text ? "TEXT" : "INTEGER");
  }
  return sql + "PRIMARY KEY (serial, node, step)) WITHOUT ROWID;";
}

}  // namespace

std::span<const Column> get_ledger_columns() {
  return ledger_column_table;
}

std::string format_column_names(std::span<const Column> columns) {
  std::string names;
  for (const Column& column : columns) {
    names.append(names.empty() ? "" : ", ").append(column.name);
  }
  return names;
}

const Schema& get_ledger_schema() {
  // Ids increase with time, so inserts append to one b-tree. Only summary calls are indexed.
  static const Schema schema{
      .name = "ledger",
      .application_id = ledger_application_id,
      .version = 4,
      .create_sql =
          make_attempts_table_sql() +
          "CREATE INDEX attempts_by_parent ON attempts (parent_serial) WHERE parent_serial IS NOT NULL;"
          // A writer is one run of a gateway. It writes absolute values to its own rows, so writes are
          // idempotent.
          "CREATE TABLE spend (day INTEGER, account TEXT, writer INTEGER, spent INTEGER NOT NULL,"
          " reserved INTEGER NOT NULL, headroom INTEGER NOT NULL, PRIMARY KEY (day, account, writer))"
          " WITHOUT ROWID;"
          "CREATE TABLE spend_writers (writer INTEGER PRIMARY KEY, commits INTEGER, stop_seen INTEGER);"
          "CREATE TABLE spend_stop (stopped INTEGER, version INTEGER); INSERT INTO spend_stop VALUES (0, 0);"
          "CREATE TABLE sessions (session TEXT PRIMARY KEY, used INTEGER, seen INTEGER) WITHOUT ROWID;"
          "CREATE INDEX sessions_by_seen ON sessions (seen);",
      .migration = Migration{
          .upgrade_sql = "ALTER TABLE attempts ADD COLUMN deployment TEXT",
          .view_sql = "CREATE TEMP VIEW attempts AS SELECT *, NULL AS deployment FROM main.attempts"}};
  return schema;
}

}  // namespace tsugi::store
