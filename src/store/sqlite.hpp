#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "store/error.hpp"

struct sqlite3;
struct sqlite3_stmt;

namespace tsugi::store {

/// An SQL value: NULL, an integer or text.
using Cell = std::variant<std::monostate, std::int64_t, std::string_view>;

/// One SQLite connection, for one thread at a time. Every failure throws `StoreError`.
class Database {
 public:
  enum class Access : std::uint8_t { read, write };

  /// `write` creates a missing file and its directory, with owner-only permissions.
  Database(const std::filesystem::path& path, Access access);

  void execute(const std::string& sql);
  /// The first column of the first row.
  std::int64_t query_integer(std::string_view sql);
  /// The number of rows that the last statement modified.
  std::int64_t get_changed_row_count() const;
  /// Reads the first 100 bytes of the file, bypassing SQLite's cache and WAL. Empty for an empty file.
  std::string read_header();
  /// Makes the next reads go to the disk.
  void drop_cache();
  /// Prevents closing from checkpointing the WAL into a file that may have been overwritten.
  void disable_checkpoint_on_close();
  /// Throws a `StoreError` that names this file.
  [[noreturn]] void fail(std::string_view cause) const;

 private:
  friend class Statement;
  friend class Transaction;
  struct ConnectionCloser {
    void operator()(sqlite3* handle) const;
  };

  struct StatementFinalizer {
    void operator()(sqlite3_stmt* handle) const;
  };
  /// Idle prepared statements, most recently used last. Preparing costs more than most executions.
  using StatementCache = std::vector<std::unique_ptr<sqlite3_stmt, StatementFinalizer>>;

  void check_result(int code) const;

  std::filesystem::path path_;
  std::unique_ptr<sqlite3, ConnectionCloser> handle_;
  std::shared_ptr<StatementCache> statement_cache_ = std::make_shared<StatementCache>();
};

class Statement {
 public:
  Statement(Database& database, std::string_view sql);

  /// `parameter` is 1-based; unbound parameters are NULL. Text is not copied: it must stay valid until the
  /// statement has run.
  void bind(int parameter, const Cell& value);
  /// Moves to the next row. After the last, or a failure, the statement is ready to run again.
  bool step();
  /// `column` is 0-based. Text is valid until the next `step`.
  Cell get_cell(int column) const;
  /// NULL is 0.
  std::int64_t get_integer(int column) const;
  /// NULL is empty.
  std::string get_text(int column) const;
  /// Resets the statement, binds `parameters` and calls `step`.
  bool run(std::initializer_list<Cell> parameters);

 private:
  struct StatementReleaser {
    void operator()(sqlite3_stmt* handle) const;
    std::shared_ptr<Database::StatementCache> cache;
  };

  Database* database_;
  std::unique_ptr<sqlite3_stmt, StatementReleaser> handle_;
};

/// Holds the write lock, and rolls back unless it was committed.
class Transaction {
 public:
  explicit Transaction(Database& database);
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction();

  void commit();

 private:
  Database& database_;
};

}  // namespace tsugi::store
