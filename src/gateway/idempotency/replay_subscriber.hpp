#pragma once

#include "gateway/idempotency/idempotency_coordinator.hpp"
#include "gateway/idempotency/replay_buffer.hpp"
#include "net/async_event.hpp"

namespace tsugi::gateway {

/// One client of an idempotent job. A stream receives keep-alives until `stream_buffer` starts.
class ReplaySubscriber {
 public:
  enum class Role : std::uint8_t { original, duplicate };

  ReplaySubscriber(const IdempotencyCoordinator::Request& request, net::Exchange& client);

  /// Sends `buffer` from offset 0, with backpressure, until it ends or the client disconnects.
  net::Task<> stream_buffer(ReplayBuffer& buffer, Role role);
  void send_failure(const dialect::ApiError& error);

 private:
  void schedule_keep_alive();
  void send_keep_alive();
  /// False if the response has ended.
  bool send_head(ResponseHead head, const ReplayBuffer::ReplayChunk& first, Role role);

  const IdempotencyCoordinator::Request& request_;
  net::Exchange& client_;
  net::DeadlineTimer keep_alive_timer_;
  bool headers_sent_ = false;
};

}  // namespace tsugi::gateway
