#include "admission/fair_queue.hpp"

namespace tsugi::admission {

void FairQueue::enqueue(QueueEntry& entry, std::size_t capacity) {
  const auto existing = queues_by_caller_.find(entry.caller_);
  const std::size_t length = existing == queues_by_caller_.end() ? 0 : existing->second->size();
  if (size_ >= capacity) {
    if (empty() || lengths_.rbegin()->first <= length + 1) {
      return;
    }
    QueueEntry& newest = *queues_by_caller_.at(lengths_.rbegin()->second)->back();
    remove(newest, false);
    newest.wake_();
  }
  if (length == 0) {
    queues_by_caller_.emplace(entry.caller_, rotation_.emplace(rotation_.end()));
  }
  CallerQueue& queue = *queues_by_caller_.at(entry.caller_);
  entry.position_ = queue.insert(queue.end(), &entry);
  entry.queued_ = true;
  update_length(entry.caller_, length, length + 1);
}

void FairQueue::remove(QueueEntry& entry, bool served) {
  if (!std::exchange(entry.queued_, false)) {
    return;
  }
  const bool was_front = front() == &entry;
  const auto queue = queues_by_caller_.at(entry.caller_);
  queue->erase(entry.position_);
  update_length(entry.caller_, queue->size() + 1, queue->size());
  if (queue->empty()) {
    rotation_.erase(queue);
    queues_by_caller_.erase(entry.caller_);
  } else if (served) {
    rotation_.splice(rotation_.end(), rotation_, queue);
  }
  if (was_front) {
    wake_front();
  }
}

void FairQueue::wake_front() const {
  if (const QueueEntry* first = front()) {
    first->wake_();
  }
}

void FairQueue::update_length(std::uint64_t caller, std::size_t old_length, std::size_t new_length) {
  lengths_.erase({old_length, caller});
  if (new_length > 0) {
    lengths_.emplace(new_length, caller);
  }
  size_ = size_ + new_length - old_length;
}

}  // namespace tsugi::admission
