#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "store/sqlite.hpp"

namespace tsugi::store {

/// Support for files of the version before `Schema::version`.
struct Migration {
  /// Converts such a file.
  std::string upgrade_sql;
  /// Creates temporary views through which such a file reads as the current version.
  std::string view_sql;
};

/// The schema of one type of SQLite file.
struct Schema {
  /// For messages: "ledger".
  std::string_view name;
  std::int32_t application_id = 0;
  /// The current `PRAGMA user_version`.
  std::int32_t version = 1;
  /// Initializes an empty file.
  std::string create_sql;
  std::optional<Migration> migration;
};

// Both reject a file of another type or an unsupported version without modifying it.

/// Creates the file if it is missing or empty, and puts it in WAL mode. Does not migrate it.
Database open_for_writing(const std::filesystem::path& path, const Schema& schema);
/// Also rejects an empty file.
Database open_for_reading(const std::filesystem::path& path, const Schema& schema);

/// Upgrades `database` in one transaction, unless it already has the current version.
void migrate_schema(Database& database, const Schema& schema);

}  // namespace tsugi::store
