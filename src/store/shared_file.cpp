#include "store/shared_file.hpp"

#include <map>

#include <fmt/format.h>
#include <sys/stat.h>

namespace tsugi::store {

namespace fs = std::filesystem;

FileId get_file_id(const fs::path& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 ? FileId({status.st_dev, status.st_ino}) : std::nullopt;
}

std::shared_ptr<SharedFile> SharedFile::open(const fs::path& path, const Schema& schema) {
  static std::mutex mutex;
  static std::map<fs::path, std::weak_ptr<SharedFile>> files;

  const Database created(path, Database::Access::write);
  std::error_code error;
  const fs::path real_path = fs::canonical(path, error);
  if (error) {
    created.fail(error.message());
  }
  std::unique_lock lock(mutex);
  std::shared_ptr<SharedFile> file = files[real_path].lock();
  if (!file) {
    files[real_path] = file = std::make_shared<SharedFile>(real_path, schema);
  }
  lock.unlock();
  file->with_database(Sync::at_checkpoints, [](Database&) {});
  return file;
}

SharedFile::SharedFile(fs::path real_path, const Schema& schema)
    : path_(std::move(real_path)), schema_(schema) {}

void SharedFile::with_database(Sync sync, const std::function<void(Database&)>& callback) {
  const std::scoped_lock lock(mutex_);
  try {
    if (!database_) {
      connect();
    }
    verify();
    database_->execute(sync == Sync::every_commit ? "PRAGMA synchronous = FULL"
                                                  : "PRAGMA synchronous = NORMAL");
    callback(*database_);
  } catch (const StoreError&) {
    if (database_) {
      database_->disable_checkpoint_on_close();
      database_.reset();
    }
    throw;
  }
}

std::array<fs::path, 3> SharedFile::get_file_paths() const {
  return {path_, path_.string() + "-wal", path_.string() + "-shm"};
}

std::array<FileId, 3> SharedFile::get_file_ids() const {
  const auto [file, wal, shm] = get_file_paths();
  return {get_file_id(file), get_file_id(wal), get_file_id(shm)};
}

std::string SharedFile::read_validated_header(Database& database) const {
  std::string header = database.read_header();
  if (!header.empty() && !header.starts_with("SQLite format 3")) {
    database.fail(fmt::format("file is not a database, so not a tsugi {}", schema_.name));
  }
  return header;
}

void SharedFile::connect() {
  if (ids_[0]) {
    changed_externally_ = changed_externally_ || get_file_id(path_) != ids_[0];
    Database probe(path_, Database::Access::read);
    const std::string header = read_validated_header(probe);
    if (header.empty() || (changed_externally_ && (header != header_ || get_file_id(path_) != ids_[0]))) {
      remove_stale_wal();
    }
  }
  database_ = open_for_writing(path_, schema_);
  // The first read creates the WAL.
  database_->query_integer("PRAGMA user_version");
  ids_ = get_file_ids();
}

void SharedFile::verify() {
  changed_externally_ = true;
  std::string header = read_validated_header(*database_);
  if (header.empty()) {
    database_->fail("was emptied");
  }
  if (const auto ids = get_file_ids(); ids != ids_) {
    if (ids[0] != ids_[0] || !ids[1]) {
      // Checkpoint the WAL into the original file, even if that was moved.
      database_->execute("PRAGMA wal_checkpoint(PASSIVE)");
    }
    database_->fail("was deleted or replaced");
  }
  header_ = std::move(header);
  changed_externally_ = false;
}

/// SQLite would apply the old file's WAL to the new file.
void SharedFile::remove_stale_wal() {
  const auto paths = get_file_paths();
  for (const std::size_t index : {1U, 2U}) {
    if (std::error_code ignored; get_file_id(paths.at(index)) == ids_.at(index)) {
      fs::remove(paths.at(index), ignored);
    }
  }
}

}  // namespace tsugi::store
