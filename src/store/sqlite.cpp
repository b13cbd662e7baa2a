#include "store/sqlite.hpp"

#include <algorithm>
#include <cerrno>
#include <system_error>

#include <fcntl.h>
#include <fmt/format.h>
#include <sqlite3.h>
#include <unistd.h>

namespace tsugi::store {
namespace {

constexpr int busy_timeout_ms = 2000;
constexpr std::size_t max_cached_statements = 32;

/// SQLite would create the file world-readable. Its journals inherit the file's mode.
std::error_code create_private_file(const std::filesystem::path& path) {
  std::error_code error;
  if (std::filesystem::create_directories(path.parent_path(), error)) {
    std::filesystem::permissions(path.parent_path(), std::filesystem::perms::owner_all, error);
  }
  if (error) {
    return error;
  }
  // Exclusive, since closing a file that this process already has open would drop SQLite's locks on it.
  const int file = ::open(path.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (file >= 0) {
    ::close(file);
  } else if (errno != EEXIST) {
    error.assign(errno, std::generic_category());
  }
  return error;
}

}  // namespace

void Database::ConnectionCloser::operator()(sqlite3* handle) const {
  sqlite3_close_v2(handle);
}

// An absolute path cannot be interpreted as ":memory:" or a "file:" URI.
Database::Database(const std::filesystem::path& path, Access access)
    : path_(std::filesystem::absolute(path)) {
  const bool writable = access == Access::write;
  if (const std::error_code error = writable ? create_private_file(path_) : std::error_code{}) {
    fail(fmt::format("cannot be created: {}", error.message()));
  }
  if (std::error_code ignored; std::filesystem::is_directory(path_, ignored)) {
    fail("is a directory");
  }
  sqlite3* handle = nullptr;
  const int code = sqlite3_open_v2(
      path_.c_str(), &handle, (writable ? SQLITE_OPEN_READWRITE : SQLITE_OPEN_READONLY) | SQLITE_OPEN_NOMUTEX,
      nullptr);
  handle_.reset(handle);
  if (code != SQLITE_OK) {
    fail(fmt::format("cannot be opened: {}", std::generic_category().message(sqlite3_system_errno(handle))));
  }
  // SQLite falls back to read-only mode without write permission.
  if (writable && sqlite3_db_readonly(handle, "main") != 0) {
    fail("cannot be written");
  }
  sqlite3_busy_timeout(handle, busy_timeout_ms);
}

void Database::execute(const std::string& sql) {
  check_result(sqlite3_exec(handle_.get(), sql.c_str(), nullptr, nullptr, nullptr));
}

std::int64_t Database::query_integer(std::string_view sql) {
  Statement statement(*this, sql);
  const Cell first = statement.step() ? statement.get_cell(0) : Cell{};
  if (!std::holds_alternative<std::int64_t>(first)) {
    fail(fmt::format("returned no integer for {}", sql));
  }
  return std::get<std::int64_t>(first);
}

std::int64_t Database::get_changed_row_count() const {
  return sqlite3_changes(handle_.get());
}

// Uses SQLite's file descriptor, since closing another one would release its locks.
std::string Database::read_header() {
  constexpr int header_size = 100;
  sqlite3_file* file = nullptr;
  check_result(
      sqlite3_file_control(handle_.get(), "main", SQLITE_FCNTL_FILE_POINTER, static_cast<void*>(&file)));
  std::string header(header_size, '\0');
  sqlite3_int64 size = 0;
  if (file->pMethods->xFileSize(file, &size) != SQLITE_OK ||
      (size > 0 && file->pMethods->xRead(file, header.data(), header_size, 0) != SQLITE_OK)) {
    fail("has no readable header");
  }
  return size > 0 ? header : std::string{};
}

void Database::drop_cache() {
  check_result(sqlite3_db_release_memory(handle_.get()));
}

void Database::disable_checkpoint_on_close() {
  sqlite3_db_config(handle_.get(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);
}

void Database::fail(std::string_view cause) const {
  throw StoreError(fmt::format("{}: {}", path_.string(), cause));
}

void Database::check_result(int code) const {
  if (code != SQLITE_OK) {
    fail(sqlite3_errmsg(handle_.get()));
  }
}

void Database::StatementFinalizer::operator()(sqlite3_stmt* handle) const {
  sqlite3_finalize(handle);
}

void Statement::StatementReleaser::operator()(sqlite3_stmt* handle) const {
  sqlite3_reset(handle);
  sqlite3_clear_bindings(handle);
  if (cache->size() == max_cached_statements) {
    cache->erase(cache->begin());
  }
  cache->emplace_back(handle);
}

Statement::Statement(Database& database, std::string_view sql)
    : database_(&database), handle_(nullptr, StatementReleaser{database.statement_cache_}) {
  Database::StatementCache& cache = *database.statement_cache_;
  const auto cached =
      std::ranges::find_if(cache, [sql](const auto& item) { return sqlite3_sql(item.get()) == sql; });
  if (cached != cache.end()) {
    handle_.reset(cached->release());
    cache.erase(cached);
    return;
  }
  sqlite3_stmt* handle = nullptr;
  database.check_result(
      sqlite3_prepare_v2(database.handle_.get(), sql.data(), static_cast<int>(sql.size()), &handle, nullptr));
  handle_.reset(handle);
}

void Statement::bind(int parameter, const Cell& value) {
  if (const auto* number = std::get_if<std::int64_t>(&value)) {
    database_->check_result(sqlite3_bind_int64(handle_.get(), parameter, *number));
  } else if (const auto* text = std::get_if<std::string_view>(&value)) {
    // A null pointer would bind NULL.
    database_->check_result(sqlite3_bind_text(handle_.get(), parameter, text->empty() ? "" : text->data(),
                                              static_cast<int>(text->size()), SQLITE_STATIC));
  } else {
    database_->check_result(sqlite3_bind_null(handle_.get(), parameter));
  }
}

bool Statement::step() {
  if (sqlite3_step(handle_.get()) == SQLITE_ROW) {
    return true;
  }
  // A reset reports the step's failure.
  database_->check_result(sqlite3_reset(handle_.get()));
  return false;
}

Cell Statement::get_cell(int column) const {
  switch (sqlite3_column_type(handle_.get(), column)) {
    case SQLITE_NULL:
      return {};
    case SQLITE_INTEGER:
      return std::int64_t{sqlite3_column_int64(handle_.get(), column)};
    default:
      const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(handle_.get(), column));
      return std::string_view(text, sqlite3_column_bytes(handle_.get(), column));
  }
}

std::int64_t Statement::get_integer(int column) const {
  return sqlite3_column_int64(handle_.get(), column);
}

std::string Statement::get_text(int column) const {
  const Cell value = get_cell(column);
  const auto* text = std::get_if<std::string_view>(&value);
  return text != nullptr ? std::string(*text) : std::string{};
}

bool Statement::run(std::initializer_list<Cell> parameters) {
  sqlite3_reset(handle_.get());
  int parameter = 0;
  for (const Cell& value : parameters) {
    bind(++parameter, value);
  }
  return step();
}

Transaction::Transaction(Database& database) : database_(database) {
  database_.execute("BEGIN IMMEDIATE");
}

Transaction::~Transaction() {
  if (sqlite3_get_autocommit(database_.handle_.get()) == 0) {
    sqlite3_exec(database_.handle_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
  }
}

void Transaction::commit() {
  database_.execute("COMMIT");
}

}  // namespace tsugi::store
