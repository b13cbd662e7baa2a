#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <set>
#include <unordered_map>
#include <utility>

namespace tsugi::admission {

/// Round-robin between callers, FIFO within each caller.
class FairQueue {
 public:
  /// It must not move while it is in a queue.
  class QueueEntry {
   public:
    QueueEntry(std::uint64_t caller, std::function<void()> wake) : caller_(caller), wake_(std::move(wake)) {}
    bool is_queued() const { return queued_; }

   private:
    friend class FairQueue;

    std::uint64_t caller_;
    /// Called when the entry reaches the front or is evicted.
    std::function<void()> wake_;
    std::list<QueueEntry*>::iterator position_;
    bool queued_ = false;
  };

  /// At `capacity`, evicts the newest entry of the longest caller queue, so that one caller cannot starve the
  /// others. If that would be no fairer, `entry` is not enqueued.
  void enqueue(QueueEntry& entry, std::size_t capacity);
  /// If `served`, rotates to the next caller.
  void remove(QueueEntry& entry, bool served);

  bool empty() const { return size_ == 0; }
  const QueueEntry* front() const { return empty() ? nullptr : rotation_.front().front(); }
  void wake_front() const;

 private:
  using CallerQueue = std::list<QueueEntry*>;

  void update_length(std::uint64_t caller, std::size_t old_length, std::size_t new_length);

  std::list<CallerQueue> rotation_;
  std::unordered_map<std::uint64_t, std::list<CallerQueue>::iterator> queues_by_caller_;
  /// The length and caller of each caller queue.
  std::set<std::pair<std::size_t, std::uint64_t>> lengths_;
  std::size_t size_ = 0;
};

}  // namespace tsugi::admission
