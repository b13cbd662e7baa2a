#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "store/schema.hpp"

namespace tsugi::store {

/// A device and an inode. Absent if there is no such file.
using FileId = std::optional<std::pair<std::uint64_t, std::uint64_t>>;
FileId get_file_id(const std::filesystem::path& path);

/// The process's only write connection to a file. SQLite does not detect that an open file was replaced, and
/// a connection to the old file would corrupt the new file's WAL.
class SharedFile {
 public:
  /// A commit always survives a process crash, but survives a power failure only after it is synced.
  enum class Sync : std::uint8_t { at_checkpoints, every_commit };

  /// Creates the file if missing. `schema` must outlive the result. Throws `StoreError`.
  static std::shared_ptr<SharedFile> open(const std::filesystem::path& path, const Schema& schema);
  SharedFile(std::filesystem::path real_path, const Schema& schema);

  /// Runs `callback` under a mutex on the file currently at the path. Throws `StoreError`. A missing file is
  /// not recreated: its disk may only be unmounted.
  void with_database(Sync sync, const std::function<void(Database&)>& callback);
  /// With symbolic links resolved.
  const std::filesystem::path& get_path() const { return path_; }

 private:
  /// The database, its WAL and the WAL index.
  std::array<std::filesystem::path, 3> get_file_paths() const;
  std::array<FileId, 3> get_file_ids() const;
  std::string read_validated_header(Database& database) const;
  void connect();
  void verify();
  void remove_stale_wal();

  const std::filesystem::path path_;
  const Schema& schema_;
  std::mutex mutex_;
  std::optional<Database> database_;
  // Values at the last successful verification.
  std::array<FileId, 3> ids_;
  std::string header_;
  /// The file was moved or overwritten after that verification.
  bool changed_externally_ = false;
};

}  // namespace tsugi::store
