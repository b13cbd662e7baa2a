#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <vector>

#include "store/embedded/embedded.hpp"
#include "store/shared_file.hpp"

namespace tsugi::store {

/// Tracks which gateways use a database, through locks that are released at process exit. They are on a
/// separate file, to avoid SQLite's locks. Failures throw `StoreError`.
class WriterLock {
 public:
  WriterLock(std::filesystem::path database, SpendRole role);

  /// Acquires the locks, or reacquires them if the lock file was deleted or replaced.
  void acquire();
  /// Identifies this run of the process. Never 0.
  std::int64_t get_writer_id() const { return writer_id_; }
  bool is_running(std::int64_t writer) const;
  /// Returns true if another gateway that is not in `writers` is running.
  bool is_any_other_running(std::vector<std::int64_t> writers) const;

 private:
  struct FileCloser {
    void operator()(std::FILE* file) const;
  };

  bool is_range_locked(std::int64_t first, std::int64_t end) const;
  void lock_byte(std::int64_t offset, bool exclusive) const;
  [[noreturn]] void fail() const;

  std::filesystem::path database_;
  std::filesystem::path path_;
  SpendRole role_;
  std::int64_t writer_id_;
  std::unique_ptr<std::FILE, FileCloser> file_;
  FileId locked_file_id_;
};

}  // namespace tsugi::store
