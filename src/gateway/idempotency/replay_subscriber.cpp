#include "gateway/idempotency/replay_subscriber.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "dialect/stream_writer.hpp"
#include "gateway/downstream/local_responses.hpp"
#include "net/cross_thread_event.hpp"
#include "recovery/classify.hpp"

namespace tsugi::gateway {
namespace {

using EndState = ReplayBuffer::EndState;

constexpr std::size_t max_quoted_error = 2000;

}  // namespace

ReplaySubscriber::ReplaySubscriber(const IdempotencyCoordinator::Request& request, net::Exchange& client)
    : request_(request), client_(client) {
  if (request.is_streaming) {
    schedule_keep_alive();
  }
}

void ReplaySubscriber::schedule_keep_alive() {
  keep_alive_timer_.set(net::Clock::now() + request_.keep_alive, [this] { send_keep_alive(); });
}

void ReplaySubscriber::send_keep_alive() {
  std::string event;
  request_.codec.make_stream_writer(event)->write_keep_alive(false);
  if (std::exchange(headers_sent_, true)) {
    client_.send(event);
  } else {
    net::HeaderBlock headers;
    headers.add("content-type", "text/event-stream");
    headers.add("x-accel-buffering", "no");
    client_.begin_stream(200, headers, event);
  }
  schedule_keep_alive();
}

void ReplaySubscriber::send_failure(const dialect::ApiError& error) {
  keep_alive_timer_.cancel();
  if (!headers_sent_) {
    send_error(client_, request_.codec, error);
    return;
  }
  std::string event;
  request_.codec.make_stream_writer(event)->fail(error);
  client_.end_stream(event);
}

bool ReplaySubscriber::send_head(ResponseHead head, const ReplayBuffer::ReplayChunk& first, Role role) {
  if (role == Role::duplicate) {
    head.headers.add("x-tsugi-replayed", "true");
  }
  if (headers_sent_ && !recovery::is_success(head.status)) {
    send_failure({.status = head.status,
                  .code = "request_failed",
                  .message = fmt::format("The request failed with status {}: {}", head.status,
                                         get_utf8_prefix(first.bytes, max_quoted_error))});
    return false;
  }
  if (!headers_sent_ && first.end == EndState::complete) {
    client_.respond(head.status, head.headers, first.bytes);
    return false;
  }
  if (!std::exchange(headers_sent_, true)) {
    client_.begin_stream(head.status, head.headers);
  }
  return true;
}

net::Task<> ReplaySubscriber::stream_buffer(ReplayBuffer& buffer, Role role) {
  // From here `buffer` supplies the job's own keep-alives and its more complete headers.
  if (!headers_sent_) {
    keep_alive_timer_.cancel();
  }
  net::CrossThreadEvent data_ready;
  const auto notify = data_ready.make_notifier();
  std::size_t offset = 0;
  while (!client_.get_disconnect_token().is_requested()) {
    const ReplayBuffer::ReplayChunk chunk = buffer.read(offset, notify);
    if (chunk.bytes.empty() && chunk.end == EndState::open) {
      co_await data_ready.wait(net::no_deadline, client_.get_disconnect_token());
      data_ready.reset();
      continue;
    }
    keep_alive_timer_.cancel();
    if (chunk.end == EndState::aborted) {
      client_.abort();
      break;
    }
    if (offset == 0 && !send_head(buffer.get_head(), chunk, role)) {
      break;
    }
    if (chunk.end == EndState::complete) {
      client_.end_stream(chunk.bytes);
      break;
    }
    client_.send(chunk.bytes);
    offset += chunk.bytes.size();
    if (client_.is_above_high_watermark()) {
      co_await client_.wait_until_drained();
    }
  }
  keep_alive_timer_.cancel();
}

}  // namespace tsugi::gateway
