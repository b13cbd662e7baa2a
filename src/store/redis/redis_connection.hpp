#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>

#include "core/endpoint.hpp"
#include "net/stream.hpp"
#include "store/redis/protocol.hpp"

namespace tsugi::store::redis {

/// One pipelined connection, opened on demand.
class RedisConnection {
 public:
  using Handler = std::function<void(Reply)>;

  /// `on_disconnect` runs when a connection or a connection attempt fails, before the pending handlers.
  RedisConnection(RedisAddress address, std::function<void()> on_disconnect);

  /// Runs the connection until `close`.
  net::Task<> run();
  /// Handlers run in order, on a later loop iteration. The connection is dropped if a reply takes longer than
  /// `command_timeout`.
  void send(const Command& command, Handler handler);
  /// Pending handlers receive `no_reply`.
  void close();
  bool is_closed() const { return closed_.is_requested(); }
  /// Closes after all pending commands have replies.
  void close_when_drained();

 private:
  struct PendingCommand {
    Handler handler;
    net::Deadline deadline;
  };

  /// Commands, and the handlers of their replies.
  struct Pipeline {
    std::string output;
    std::size_t written = 0;
    std::deque<PendingCommand> pending;

    void push(const Command& command, Handler handler);
  };

  net::Task<> run_connection();
  net::Task<> run_pipeline(Pipeline& pipeline, ReplyReader& reader, bool until_empty);
  Pipeline make_handshake();
  void write(Pipeline& pipeline);
  bool read(Pipeline& pipeline, ReplyReader& reader);

  RedisAddress address_;
  std::function<void()> on_disconnect_;
  Pipeline commands_;
  std::optional<net::Stream> stream_;
  /// Why the connection ended; empty while it is open.
  std::string failure_;
  net::AsyncEvent command_queued_;
  net::Cancellation closed_;
};

}  // namespace tsugi::store::redis
