#include "gateway/idempotency/replay_buffer.hpp"

#include <utility>

namespace tsugi::gateway {
namespace {

constexpr std::size_t replay_chunk_size = std::size_t{64} << 10;

}  // namespace

ReplayBuffer::ReplayBuffer(ResponseHead head, std::string body)
    : head_(std::move(head)), body_(std::move(body)), end_(EndState::complete) {}

void ReplayBuffer::begin(ResponseHead head) {
  const std::scoped_lock lock(mutex_);
  head_ = std::move(head);
}

void ReplayBuffer::append(std::string_view bytes) {
  extend(bytes, EndState::open);
}

void ReplayBuffer::finish(EndState end, std::string_view last) {
  extend(last, end);
}

void ReplayBuffer::extend(std::string_view bytes, EndState end) {
  std::unique_lock lock(mutex_);
  if (end_ != EndState::open) {
    return;
  }
  body_ += bytes;
  end_ = end;
  const auto waiters = std::exchange(waiters_, {});
  lock.unlock();
  for (const auto& notify : waiters) {
    notify();
  }
}

ResponseHead ReplayBuffer::get_head() const {
  const std::scoped_lock lock(mutex_);
  return head_;
}

std::string ReplayBuffer::get_body() const {
  const std::scoped_lock lock(mutex_);
  return body_;
}

std::size_t ReplayBuffer::size() const {
  const std::scoped_lock lock(mutex_);
  return body_.size();
}

ReplayBuffer::ReplayChunk ReplayBuffer::read(std::size_t offset, const std::function<void()>& notify) {
  const std::scoped_lock lock(mutex_);
  ReplayChunk chunk{.bytes = body_.substr(offset, replay_chunk_size)};
  if (offset + chunk.bytes.size() == body_.size()) {
    chunk.end = end_;
  }
  if (chunk.bytes.empty() && chunk.end == EndState::open) {
    waiters_.push_back(notify);
  }
  return chunk;
}

}  // namespace tsugi::gateway
