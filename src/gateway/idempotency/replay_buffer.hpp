#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include "gateway/idempotency/job_record.hpp"

namespace tsugi::gateway {

/// Append-only buffer of a job's response. One thread writes; readers on any thread each keep an offset.
class ReplayBuffer {
 public:
  enum class EndState : std::uint8_t { open, complete, aborted };

  struct ReplayChunk {
    std::string bytes;
    /// Set on the last chunk.
    EndState end = EndState::open;
  };

  ReplayBuffer() = default;
  /// Constructs a complete response.
  ReplayBuffer(ResponseHead head, std::string body);

  void begin(ResponseHead head);
  void append(std::string_view bytes);
  /// Only the first call has an effect.
  void finish(EndState end, std::string_view last = {});

  ResponseHead get_head() const;
  std::string get_body() const;
  std::size_t size() const;
  /// Returns up to 64 KB from `offset`. If no data is available, `notify` is called once when that changes.
  ReplayChunk read(std::size_t offset, const std::function<void()>& notify);

 private:
  void extend(std::string_view bytes, EndState end);

  mutable std::mutex mutex_;
  ResponseHead head_;
  std::string body_;
  EndState end_ = EndState::open;
  std::vector<std::function<void()>> waiters_;
};

}  // namespace tsugi::gateway
