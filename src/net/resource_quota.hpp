#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <utility>

namespace tsugi::net {

/// An atomic counter with a limit, shared by all threads.
struct ResourceQuota {
  explicit ResourceQuota(std::size_t max_size) : limit(max_size) {}

  const std::size_t limit;
  std::atomic<std::size_t> used = 0;

  /// True if `used` exceeds 1.5 times `limit`, which only `try_overcommit_to` can cause.
  bool is_overcommitted() const { return used > limit + (limit / 2); }
};

/// The first 16 KB of a body are exempt, so that small bodies write no shared counter and are served while
/// large ones exhaust the quota.
constexpr std::size_t get_counted_bytes(std::size_t body_size) {
  constexpr std::size_t exempt_bytes = 16384;
  return std::max(body_size, exempt_bytes) - exempt_bytes;
}

/// A part of a `ResourceQuota`, released on destruction.
class QuotaReservation {
 public:
  explicit QuotaReservation(ResourceQuota& quota) : quota_(quota) {}
  QuotaReservation(const QuotaReservation&) = delete;
  QuotaReservation& operator=(const QuotaReservation&) = delete;
  ~QuotaReservation() { release(); }

  /// Reserves nothing.
  bool can_grow_to(std::size_t size) const {
    return size <= size_ || quota_.used + (size - size_) <= quota_.limit;
  }

  /// Returns false and reserves nothing if the remaining quota is too small.
  bool try_grow_to(std::size_t size) { return try_grow_to(size, quota_.limit); }
  /// Like `try_grow_to`, up to twice the limit: for a reply, which is already billed.
  bool try_overcommit_to(std::size_t size) { return try_grow_to(size, 2 * quota_.limit); }

  void release() {
    if (size_ > 0) {
      quota_.used -= std::exchange(size_, 0);
    }
  }

 private:
  bool try_grow_to(std::size_t size, std::size_t ceiling) {
    if (size <= size_) {
      return true;
    }
    std::size_t used = quota_.used;
    while (used + (size - size_) <= ceiling) {
      if (quota_.used.compare_exchange_weak(used, used + (size - size_))) {
        size_ = size;
        return true;
      }
    }
    return false;
  }

  ResourceQuota& quota_;
  std::size_t size_ = 0;
};

}  // namespace tsugi::net
