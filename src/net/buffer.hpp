#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>

namespace tsugi::net {

/// A byte queue followed by `body_padding` readable bytes. Spare capacity is never written, so the OS commits
/// no memory for it.
class Buffer {
 public:
  Buffer() = default;
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  std::string_view view() const;
  std::size_t size() const { return end_ - begin_; }
  bool empty() const { return end_ == begin_; }
  std::size_t get_spare_capacity() const { return capacity_ - end_; }

  /// Returns at least `bytes` of writable space; `commit` appends the part that was filled.
  std::span<char> prepare(std::size_t bytes);
  void commit(std::size_t bytes) { end_ += bytes; }
  void append(std::string_view bytes);
  void consume(std::size_t bytes) { begin_ += bytes; }
  /// Frees the memory unless the capacity is small.
  void clear();

 private:
  std::unique_ptr<char[]> data_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::size_t capacity_ = 0;
};

}  // namespace tsugi::net
