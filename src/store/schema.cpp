#include "store/schema.hpp"

#include <fmt/format.h>

namespace tsugi::store {
namespace {

std::int64_t read_schema_version(Database& database) {
  return database.query_integer("PRAGMA user_version");
}

/// Returns false if `database` is empty. Throws if `schema` does not support its application id or version.
bool check_schema(Database& database, const Schema& schema) {
  const std::int64_t application_id = database.query_integer("PRAGMA application_id");
  const std::int64_t version = read_schema_version(database);
  if (application_id == 0 && version == 0 &&
      database.query_integer("SELECT count(*) FROM sqlite_master") == 0) {
    return false;
  }
  if (application_id != schema.application_id) {
    database.fail(fmt::format("is not a tsugi {}", schema.name));
  }
  if (version > schema.version) {
    database.fail(fmt::format("was written by a newer tsugi ({} version {}; the maximum supported is {})",
                              schema.name, version, schema.version));
  }
  if (const int min_version = schema.version - (schema.migration ? 1 : 0); version < min_version) {
    database.fail(fmt::format("was written by an older tsugi ({} version {}; the minimum supported is {})",
                              schema.name, version, min_version));
  }
  return true;
}

void initialize_if_empty(Database& database, const Schema& schema) {
  // The schema is checked under the write lock, since another process may be initializing the file too.
  Transaction transaction(database);
  if (!check_schema(database, schema)) {
    database.execute(schema.create_sql);
    database.execute(fmt::format("PRAGMA application_id = {}; PRAGMA user_version = {}",
                                 schema.application_id, schema.version));
  }
  transaction.commit();
}

}  // namespace

Database open_for_writing(const std::filesystem::path& path, const Schema& schema) {
  Database database(path, Database::Access::write);
  initialize_if_empty(database, schema);
  // A long read makes the WAL grow; `journal_size_limit` truncates it afterwards.
  database.execute("PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 16777216");
  return database;
}

Database open_for_reading(const std::filesystem::path& path, const Schema& schema) {
  Database database(path, Database::Access::read);
  if (!check_schema(database, schema)) {
    database.fail(fmt::format("is empty; `tsugi serve` initializes the {}", schema.name));
  }
  if (schema.migration && read_schema_version(database) < schema.version) {
    database.execute(schema.migration->view_sql);
  }
  return database;
}

void migrate_schema(Database& database, const Schema& schema) {
  if (!schema.migration || read_schema_version(database) == schema.version) {
    return;
  }
  // The version is read again under the write lock, since another process may be migrating the file too.
  Transaction transaction(database);
  if (check_schema(database, schema) && read_schema_version(database) < schema.version) {
    database.execute(schema.migration->upgrade_sql);
    database.execute(fmt::format("PRAGMA user_version = {}", schema.version));
  }
  transaction.commit();
}

}  // namespace tsugi::store
