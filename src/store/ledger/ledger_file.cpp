#include "store/ledger/ledger_file.hpp"

#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "store/ledger/ledger_columns.hpp"
#include "store/ledger/ledger_query.hpp"

namespace tsugi::store {
namespace {

/// A multi-row INSERT amortizes cursor and statement setup.
constexpr std::size_t rows_per_insert = 16;
/// Spend writes use the same file, and block while a batch is deleted.
constexpr std::int64_t ledger_prune_batch_size = 2000;

std::string make_insert_sql(std::size_t row_count) {
  const std::string row = fmt::format("({})", fmt::join(std::vector(get_ledger_columns().size(), '?'), ","));
  // With OR IGNORE a duplicate key cannot block later rows, and SQLite keeps no statement journal.
  return fmt::format("INSERT OR IGNORE INTO attempts ({}) VALUES {}",
                     format_column_names(get_ledger_columns()), fmt::join(std::vector(row_count, row), ","));
}

std::size_t insert_rows(Database& database, std::string_view sql, std::span<const AttemptRecord> rows) {
  const std::span<const Column> columns = get_ledger_columns();
  Statement statement(database, sql);
  int parameter = 0;
  for (const AttemptRecord& row : rows) {
    for (const Column& column : columns) {
      ++parameter;
      if (const Cell cell = column.get(row); !std::holds_alternative<std::monostate>(cell)) {
        statement.bind(parameter, cell);
      }
    }
  }
  statement.step();
  return static_cast<std::size_t>(database.get_changed_row_count());
}

}  // namespace

LedgerFile::LedgerFile(const std::filesystem::path& path)
    : file_(SharedFile::open(path, get_ledger_schema())) {
  file_->with_database(SharedFile::Sync::at_checkpoints,
                       [](Database& database) { migrate_schema(database, get_ledger_schema()); });
}

std::size_t LedgerFile::append(std::span<const AttemptRecord> rows) {
  static const std::string insert_group = make_insert_sql(rows_per_insert);
  static const std::string insert_one = make_insert_sql(1);
  std::size_t skipped = 0;
  file_->with_database(SharedFile::Sync::at_checkpoints, [&](Database& database) {
    // The file may have been replaced with a backup of the previous version.
    migrate_schema(database, get_ledger_schema());
    Transaction transaction(database);
    while (!rows.empty()) {
      const bool grouped = rows.size() >= rows_per_insert;
      const auto next = rows.first(grouped ? rows_per_insert : 1);
      skipped += next.size() - insert_rows(database, grouped ? insert_group : insert_one, next);
      rows = rows.subspan(next.size());
    }
    transaction.commit();
  });
  return skipped;
}

std::size_t LedgerFile::prune(WallTime cutoff) {
  std::size_t deleted = 0;
  file_->with_database(SharedFile::Sync::at_checkpoints, [&](Database& database) {
    Statement erase(database,
                    "DELETE FROM attempts WHERE serial <= (SELECT max(serial) FROM"
                    " (SELECT serial FROM attempts WHERE serial < ? ORDER BY serial LIMIT ?))");
    erase.run({to_first_serial(cutoff), ledger_prune_batch_size});
    deleted = static_cast<std::size_t>(database.get_changed_row_count());
  });
  return deleted;
}

}  // namespace tsugi::store
