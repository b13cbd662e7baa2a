#include "store/redis/redis_connection.hpp"

#include <array>

#include "net/connect.hpp"
#include "store/redis/timed_completion.hpp"

namespace tsugi::store::redis {
namespace {

constexpr Duration reconnect_delay{50};
constexpr std::size_t max_idle_output_capacity = std::size_t{1} << 20;

}  // namespace

void RedisConnection::Pipeline::push(const Command& command, Handler handler) {
  command.append_to(output);
  pending.push_back({std::move(handler), net::Clock::now() + command_timeout});
}

RedisConnection::RedisConnection(RedisAddress address, std::function<void()> on_disconnect)
    : address_(std::move(address)), on_disconnect_(std::move(on_disconnect)) {}

void RedisConnection::send(const Command& command, Handler handler) {
  commands_.push(command, std::move(handler));
  command_queued_.set();
  if (stream_) {
    stream_->interrupt();
  }
}

void RedisConnection::close() {
  closed_.request();
  if (stream_) {
    stream_->interrupt();
  }
}

void RedisConnection::close_when_drained() {
  if (commands_.pending.empty()) {
    close();
  } else {
    send({"PING"}, [this](const Reply& /*reply*/) { close(); });
  }
}

net::Task<> RedisConnection::run() {
  while (!closed_.is_requested()) {
    co_await command_queued_.wait(net::no_deadline, closed_);
    co_await run_connection();
    stream_.reset();
    command_queued_.reset();
    const Pipeline aborted = std::exchange(commands_, {});
    on_disconnect_();
    for (const PendingCommand& pending : aborted.pending) {
      pending.handler({.kind = Reply::Kind::no_reply, .text = failure_, .items = {}});
    }
    co_await net::sleep_until(net::Clock::now() + reconnect_delay, closed_);
  }
}

net::Task<> RedisConnection::run_connection() {
  failure_.clear();
  if (closed_.is_requested()) {
    co_return;
  }
  net::ConnectResult connect_result =
      co_await net::connect(address_.origin, net::Clock::now() + command_timeout, closed_);
  if (!connect_result.stream) {
    failure_ = connect_result.cause;
    co_return;
  }
  stream_ = std::move(connect_result.stream);
  ReplyReader reader;
  // No command is pipelined after the handshake: if SELECT failed, it would run in the wrong database.
  Pipeline handshake = make_handshake();
  co_await run_pipeline(handshake, reader, true);
  co_await run_pipeline(commands_, reader, false);
}

RedisConnection::Pipeline RedisConnection::make_handshake() {
  Pipeline pipeline;
  const auto add_step = [&](const Command& command, std::string_view description) {
    pipeline.push(command, [this, description](const Reply& reply) {
      if (reply.is_failure() && failure_.empty()) {
        // Only the error code, since the message might contain the password.
        failure_ = std::string{description} + " was rejected: " + reply.text.substr(0, reply.text.find(' '));
      }
    });
  };
  if (!address_.user.empty()) {
    add_step({"AUTH", address_.user, address_.password}, "the user or password");
  } else if (!address_.password.empty()) {
    add_step({"AUTH", address_.password}, "the password");
  }
  if (address_.database != 0) {
    add_step(Command{"SELECT"}.add(address_.database), "the database number");
  }
  return pipeline;
}

net::Task<> RedisConnection::run_pipeline(Pipeline& pipeline, ReplyReader& reader, bool until_empty) {
  while (failure_.empty() && !closed_.is_requested() && !(until_empty && pipeline.pending.empty())) {
    write(pipeline);
    if (read(pipeline, reader) || !failure_.empty()) {
      continue;
    }
    const net::Deadline deadline =
        pipeline.pending.empty() ? net::no_deadline : pipeline.pending.front().deadline;
    if (net::Clock::now() >= deadline) {
      failure_ = "no reply within " + to_string(command_timeout);
    } else {
      co_await stream_->wait_until_ready(deadline);
    }
  }
}

void RedisConnection::write(Pipeline& pipeline) {
  if (pipeline.output.empty()) {
    return;
  }
  const std::string_view output = pipeline.output;
  const net::IoResult io_result = stream_->write({&output, 1}, pipeline.written);
  pipeline.written += io_result.bytes;
  if (io_result.status == net::IoStatus::failed || io_result.status == net::IoStatus::eof) {
    failure_ = stream_->get_error();
  } else if (pipeline.written > output.size() / 2) {
    pipeline.output.erase(0, std::exchange(pipeline.written, 0));
    if (pipeline.output.empty() && pipeline.output.capacity() > max_idle_output_capacity) {
      pipeline.output.shrink_to_fit();
    }
  }
}

/// Returns false if no bytes were read.
bool RedisConnection::read(Pipeline& pipeline, ReplyReader& reader) {
  std::array<char, 65536> buffer;
  const net::IoResult io_result = stream_->read(buffer);
  if (io_result.status != net::IoStatus::ok) {
    if (io_result.status != net::IoStatus::would_block) {
      failure_ = stream_->get_error();
    }
    return false;
  }
  reader.feed({buffer.data(), io_result.bytes});
  while (std::optional<Reply> reply = reader.read_reply()) {
    if (pipeline.pending.empty()) {
      failure_ = "received a reply with no pending command";
      break;
    }
    // After a failover, only a new connection can reach the new primary.
    if (reply->kind == Reply::Kind::error && reply->text.starts_with("READONLY")) {
      failure_ = reply->text;
    }
    const Handler handler = std::move(pipeline.pending.front().handler);
    pipeline.pending.pop_front();
    handler(std::move(*reply));
  }
  if (reader.has_error()) {
    failure_ = "the reply is not valid Redis protocol";
  }
  return true;
}

}  // namespace tsugi::store::redis
