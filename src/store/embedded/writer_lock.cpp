#include "store/embedded/writer_lock.hpp"

#include <algorithm>
#include <cerrno>
#include <random>

#include <fcntl.h>
#include <fmt/format.h>

namespace tsugi::store {
namespace {

/// Every gateway locks this byte, and the byte at the offset of its writer id.
constexpr std::int64_t role_byte = 0;
constexpr std::int64_t max_writer_id = std::int64_t{1} << 62;

std::int64_t generate_writer_id() {
  std::random_device source;
  return std::uniform_int_distribution<std::int64_t>(1, max_writer_id)(source);
}

struct flock make_byte_lock(std::int64_t offset, bool exclusive) {
  struct flock range{};
  range.l_type = exclusive ? F_WRLCK : F_RDLCK;
  range.l_whence = SEEK_SET;
  range.l_start = offset;
  range.l_len = 1;
  return range;
}

}  // namespace

void WriterLock::FileCloser::operator()(std::FILE* file) const {
  static_cast<void>(std::fclose(file));
}

WriterLock::WriterLock(std::filesystem::path database, SpendRole role)
    : database_(std::move(database)),
      path_(database_.string() + "-lock"),
      role_(role),
      writer_id_(generate_writer_id()) {}

void WriterLock::acquire() {
  if (locked_file_id_ && locked_file_id_ == get_file_id(path_)) {
    return;
  }
  locked_file_id_.reset();
  file_.reset(::fdopen(::open(path_.c_str(), O_CREAT | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR), "r+"));
  if (!file_) {
    fail();
  }
  if (role_ != SpendRole::command) {
    lock_byte(role_byte, role_ == SpendRole::enforcer);
    lock_byte(writer_id_, true);
  }
  locked_file_id_ = get_file_id(path_);
}

bool WriterLock::is_running(std::int64_t writer) const {
  return writer == writer_id_ || (writer != role_byte && is_range_locked(writer, writer + 1));
}

bool WriterLock::is_any_other_running(std::vector<std::int64_t> writers) const {
  writers.push_back(max_writer_id + 1);
  std::ranges::sort(writers);
  std::int64_t first = role_byte + 1;
  for (const std::int64_t writer : writers) {
    if (first < writer && is_range_locked(first, writer)) {
      return true;
    }
    first = writer + 1;
  }
  return false;
}

bool WriterLock::is_range_locked(std::int64_t first, std::int64_t end) const {
  struct flock range = make_byte_lock(first, true);
  range.l_len = end - first;
  if (::fcntl(::fileno(file_.get()), F_OFD_GETLK, &range) != 0) {
    fail();
  }
  return range.l_type != F_UNLCK;
}

void WriterLock::lock_byte(std::int64_t offset, bool exclusive) const {
  struct flock range = make_byte_lock(offset, exclusive);
  if (::fcntl(::fileno(file_.get()), F_OFD_SETLK, &range) == 0) {
    return;
  }
  if (errno != EAGAIN && errno != EACCES) {
    fail();
  }
  throw StoreError(
      fmt::format("{}: is in use by another tsugi gateway, and one with a spend limit or a session opening "
                  "cannot share its file. Give each its own store.path, or share state through store.url",
                  database_.string()));
}

void WriterLock::fail() const {
  const std::string cause = std::generic_category().message(errno);
  throw StoreError(fmt::format("{}: cannot be locked: {}", path_.string(), cause));
}

}  // namespace tsugi::store
