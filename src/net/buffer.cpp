#include "net/buffer.hpp"

#include <algorithm>
#include <array>

#include "net/exchange.hpp"

namespace tsugi::net {
namespace {

constexpr std::size_t min_capacity = 512 - body_padding;
constexpr std::size_t max_retained_capacity = 2048;
constexpr std::array<char, body_padding> empty_padding{};

}  // namespace

std::string_view Buffer::view() const {
  return {data_ ? data_.get() + begin_ : empty_padding.data(), size()};
}

std::span<char> Buffer::prepare(std::size_t bytes) {
  if (get_spare_capacity() < bytes) {
    const std::string_view content = view();
    // Moving at most the consumed byte count keeps the amortized cost linear.
    if (content.size() <= begin_ && content.size() + bytes <= capacity_) {
      std::copy_n(content.data(), content.size(), data_.get());
    } else {
      const std::size_t capacity = std::max({content.size() + bytes, 2 * content.size(), min_capacity});
      auto data = std::make_unique_for_overwrite<char[]>(capacity + body_padding);
      std::copy_n(content.data(), content.size(), data.get());
      data_ = std::move(data);
      capacity_ = capacity;
    }
    begin_ = 0;
    end_ = content.size();
  }
  return {data_.get() + end_, get_spare_capacity()};
}

void Buffer::append(std::string_view bytes) {
  std::copy_n(bytes.data(), bytes.size(), prepare(bytes.size()).data());
  commit(bytes.size());
}

void Buffer::clear() {
  begin_ = end_ = 0;
  if (capacity_ > max_retained_capacity) {
    data_.reset();
    capacity_ = 0;
  }
}

}  // namespace tsugi::net
