#include "gateway/responses/buffering_exchange.hpp"

#include <utility>

namespace tsugi::gateway::responses {

void BufferingExchange::flush() {
  is_buffering_ = false;
  const std::optional<Head> head = std::exchange(head_, std::nullopt);
  const std::string bytes = std::exchange(buffer_, {});
  if (aborted_) {
    client_.abort();
  } else if (head && ended_) {
    client_.respond(head->status, head->headers, bytes);
  } else if (head) {
    client_.begin_stream(head->status, head->headers, bytes);
  } else if (ended_) {
    client_.end_stream(bytes);
  } else if (!bytes.empty()) {
    client_.send(bytes);
  }
}

void BufferingExchange::respond(int status, const net::HeaderBlock& headers, std::string_view body) {
  if (is_buffering_) {
    head_ = {status, headers};
    end_stream(body);
  } else {
    client_.respond(status, headers, body);
  }
}

void BufferingExchange::begin_stream(int status, const net::HeaderBlock& headers, std::string_view first) {
  if (is_buffering_) {
    head_ = {status, headers};
    buffer_ = first;
  } else {
    client_.begin_stream(status, headers, first);
  }
}

void BufferingExchange::send(std::string_view bytes) {
  if (is_buffering_) {
    buffer_ += bytes;
  } else {
    client_.send(bytes);
  }
}

void BufferingExchange::end_stream(std::string_view last) {
  if (is_buffering_) {
    buffer_ += last;
    ended_ = true;
  } else {
    client_.end_stream(last);
  }
}

void BufferingExchange::abort() {
  if (is_buffering_) {
    aborted_ = true;
  } else {
    client_.abort();
  }
}

}  // namespace tsugi::gateway::responses
