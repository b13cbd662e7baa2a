#include "net/http_client_call.hpp"

#include <algorithm>
#include <optional>

#include <boost/container/small_vector.hpp>
#include <fmt/format.h>

#include "net/body_decoder.hpp"
#include "net/connect.hpp"
#include "net/connection_pool.hpp"
#include "net/http1_reader.hpp"
#include "net/loop.hpp"

namespace tsugi::net {
namespace {

using ReadStatus = Http1Reader::ReadStatus;
using ChunkList = boost::container::small_vector<std::string_view, 24>;

constexpr std::size_t max_response_head_size = std::size_t{64} << 10;
/// Reading pauses once this many body bytes are buffered.
constexpr std::size_t max_body_chunk_size = std::size_t{64} << 10;
/// Maximum decompressed size of one read of a compressed stream.
constexpr std::size_t max_decoded_chunk_size = std::size_t{32} << 20;
constexpr auto background_drain_timeout = std::chrono::seconds{1};

bool is_valid_request_line_part(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](unsigned char c) { return c > ' ' && c != 0x7F; });
}

ChunkList serialize_request(const HttpClientCall::OutgoingRequest& message, std::string_view authority,
                            std::string_view length) {
  ChunkList chunks{message.method, " ", message.target, " HTTP/1.1\r\nhost: ", authority};
  if (length != "0" || (message.method != "GET" && message.method != "HEAD")) {
    chunks.insert(chunks.end(), {"\r\ncontent-length: ", length});
  }
  chunks.insert(chunks.end(), {"\r\n", message.headers.get_text(), "\r\n"});
  chunks.insert(chunks.end(), message.body.begin(), message.body.end());
  return chunks;
}

}  // namespace

struct HttpClientCall::State {
  State(const Origin& origin, Cancellation& caller)
      : pool(ConnectionPool::get_for_origin(origin)), cancellation(caller) {
    hook.emplace(caller, [this] {
      if (stream) {
        stream->interrupt();
      }
    });
  }

  /// Reads until the socket would block, the message is complete, or the body exceeds `max_buffered`.
  ReadStatus read_available(std::size_t max_buffered) {
    ReadStatus status = ReadStatus::ok;
    while (status == ReadStatus::ok && !response.done && response.body.size() <= max_buffered) {
      status = reader.advance(*stream);
      response_started = response_started || response.started;
      if (response.done && response.status < 200) {
        reader.begin(message_type);
      }
    }
    return status;
  }

  void release_if_done() {
    if (response.done && stream) {
      if (request_complete && response.keep_alive && !reader.has_unparsed()) {
        pool.release(std::move(*stream));
      }
      stream.reset();
    }
  }

  CallError record_read_error(ReadStatus status) {
    if (status == ReadStatus::closed) {
      cause = stream->get_error();
      return CallError::closed;
    }
    cause = status == ReadStatus::malformed
                ? "malformed response: " + reader.get_error()
                : fmt::format("the response's header is over {} bytes", max_response_head_size);
    return CallError::malformed;
  }

  CallError get_interruption_error() const {
    return cancellation.is_requested() ? CallError::cancelled : CallError::timeout;
  }

  /// Reads while writing, since a server may reject a request before it is fully sent.
  Task<CallError> send(std::span<const std::string_view> request, Deadline deadline) {
    reader.begin(message_type);
    IoResult written{IoStatus::would_block};
    while (!cancellation.is_requested()) {
      if (written.status == IoStatus::would_block) {
        const IoResult result = stream->write(request, written.bytes);
        written = {result.status, written.bytes + result.bytes};
        request_sent = request_sent || written.bytes > 0;
        request_complete = written.status == IoStatus::ok;
      }
      const ReadStatus status = read_available(max_body_chunk_size);
      const bool should_keep_writing = written.status == IoStatus::would_block && response.status < 300 &&
                                       status == ReadStatus::would_block;
      if (response.head_done && !should_keep_writing) {
        release_if_done();
        co_return CallError::none;
      }
      if (status != ReadStatus::would_block) {
        co_return record_read_error(status);
      }
      if (!co_await stream->wait_until_ready(deadline)) {
        break;
      }
    }
    co_return get_interruption_error();
  }

  /// Some servers compress although the request asked for `identity`.
  void prepare_decoder(std::size_t max_decoded_size) {
    if (decoder) {
      decoder->clear_decoded();
    } else if (response.head_done && !std::exchange(coding_checked, true)) {
      if (const ContentCoding coding = parse_content_coding(response.headers);
          coding == ContentCoding::gzip || coding == ContentCoding::zstd) {
        decoder = std::make_unique<BodyDecoder>(coding, max_decoded_size);
      }
    }
  }

  BodyDecoder::Result decode_body() {
    if (!decoder) {
      return BodyDecoder::Result::ok;
    }
    const BodyDecoder::Result result = decoder->append(response.body.view(), response.done);
    response.body.clear();
    return result;
  }

  /// Completes at the end of the body, or, without `limit`, as soon as any body bytes are available.
  Task<BodyChunk> read(std::optional<std::size_t> limit, Deadline deadline,
                       QuotaReservation* reservation = nullptr) {
    Buffer& body = response.body;
    body.consume(std::exchange(returned_size, 0));
    if (body.empty()) {
      body.clear();
    }
    prepare_decoder(limit.value_or(max_decoded_chunk_size));
    std::string_view bytes;
    CallError error = CallError::none;
    while (error == CallError::none) {
      if (cancellation.is_requested() || !response.head_done) {
        co_return BodyChunk{.error = cancellation.is_requested() ? CallError::cancelled : CallError::closed};
      }
      const ReadStatus status = read_available(limit.value_or(max_body_chunk_size));
      release_if_done();
      const BodyDecoder::Result decode_result = decode_body();
      bytes = decoder ? decoder->get_decoded() : body.view();
      if (decode_result == BodyDecoder::Result::malformed) {
        cause = "the response " + decoder->get_error();
        error = CallError::malformed;
      } else if (decode_result == BodyDecoder::Result::too_large || (limit && bytes.size() > *limit)) {
        cause = fmt::format("the response is over {} bytes", limit.value_or(max_decoded_chunk_size));
        error = CallError::too_large;
      } else if (reservation != nullptr && !reservation->try_overcommit_to(get_counted_bytes(bytes.size()))) {
        error = CallError::buffer_limit;
      } else if (response.done || (!limit && !bytes.empty())) {
        returned_size = body.size();
        break;
      } else if (status == ReadStatus::ok) {
        continue;
      } else if (status != ReadStatus::would_block) {
        error = record_read_error(status);
      } else if (!co_await stream->wait_until_ready(deadline)) {
        error = get_interruption_error();
      }
    }
    co_return BodyChunk{.error = error, .bytes = bytes, .is_last = response.done && error == CallError::none};
  }

  static Task<> drain_response(std::unique_ptr<State> state) {
    const Deadline deadline = Clock::now() + background_drain_timeout;
    state->response.body.clear();
    while (state->read_available(max_body_chunk_size) == ReadStatus::would_block) {
      if (!co_await state->stream->wait_until_ready(deadline)) {
        break;
      }
    }
    state->release_if_done();
  }

  Loop& loop = Loop::get_current();
  ConnectionPool& pool;
  Cancellation& cancellation;
  std::optional<Stream> stream;
  std::optional<Cancellation::Hook> hook;
  Http1Reader reader{max_response_head_size};
  ParsedMessage& response = reader.get_message();
  Http1Reader::MessageType message_type = Http1Reader::MessageType::response;
  std::unique_ptr<BodyDecoder> decoder;
  std::string cause;
  /// Size of the last returned chunk, which stays in the body buffer until the next read.
  std::size_t returned_size = 0;
  bool request_sent = false;
  bool request_complete = false;
  /// True once any response byte has arrived, including a 1xx response.
  bool response_started = false;
  bool stale = false;
  bool coding_checked = false;
  bool finish_in_background = false;
};

HttpClientCall::HttpClientCall(const Origin& origin, Cancellation& cancellation)
    : state_(std::make_unique<State>(origin, cancellation)) {}

// NOLINTNEXTLINE(bugprone-exception-escape): only a failed allocation can throw here.
HttpClientCall::~HttpClientCall() {
  if (state_->finish_in_background && state_->stream && state_->response.head_done) {
    state_->hook.reset();
    Loop& loop = state_->loop;
    loop.spawn(State::drain_response(std::move(state_)));
  }
}

Task<CallError> HttpClientCall::start(OutgoingRequest message, Duration connect_timeout, Deadline deadline) {
  State& state = *state_;
  if (state.cancellation.is_requested()) {
    co_return CallError::cancelled;
  }
  if (!is_valid_request_line_part(message.method) || !is_valid_request_line_part(message.target)) {
    state.cause = "the request's method or target contains a space or a control character";
    co_return CallError::malformed;
  }
  const fmt::format_int length{get_total_size(message.body)};
  const ChunkList chunks =
      serialize_request(message, state.pool.get_authority(), {length.data(), length.size()});
  const std::span<const std::string_view> request{chunks.data(), chunks.size()};
  if (message.method == "HEAD") {
    state.message_type = Http1Reader::MessageType::response_to_head;
  }
  if (message.use_pool) {
    state.stream = state.pool.acquire();
  }
  if (state.stream) {
    const CallError error = co_await state.send(request, deadline);
    state.stale = error == CallError::closed && !state.response_started;
    co_return error;
  }
  const Deadline connect_deadline = std::min(deadline, Clock::now() + connect_timeout);
  ConnectResult result = co_await connect(state.pool.get_origin(), connect_deadline, state.cancellation);
  state.cause = std::move(result.cause);
  if (!result.stream) {
    co_return result.error;
  }
  state.stream = std::move(result.stream);
  co_return co_await state.send(request, deadline);
}

bool HttpClientCall::is_request_sent() const {
  return state_->request_sent;
}

bool HttpClientCall::is_request_complete() const {
  return state_->request_complete;
}

bool HttpClientCall::was_stale() const {
  return state_->stale;
}

int HttpClientCall::get_status() const {
  return state_->response.head_done ? state_->response.status : 0;
}

Headers HttpClientCall::get_headers() const {
  return state_->response.head_done ? Headers{state_->response.headers} : Headers{};
}

Task<HttpClientCall::BodyChunk> HttpClientCall::read(Deadline deadline) {
  return state_->read(std::nullopt, deadline);
}

Task<HttpClientCall::BodyChunk> HttpClientCall::read_all(std::size_t limit, Deadline deadline,
                                                         QuotaReservation* reservation) {
  return state_->read(limit, deadline, reservation);
}

void HttpClientCall::release_when_finished() {
  state_->finish_in_background = true;
}

void HttpClientCall::close() {
  if (!state_->finish_in_background) {
    state_->stream.reset();
  }
}

std::string HttpClientCall::describe_error(CallError error) const {
  if (error == CallError::timeout) {
    return "timed out";
  }
  if (error == CallError::buffer_limit) {
    return "the gateway is at its limit of buffered bytes, and cannot buffer the reply";
  }
  const bool has_cause = error != CallError::none && error != CallError::cancelled && !state_->cause.empty();
  return has_cause ? state_->cause : std::string{name(error)};
}

}  // namespace tsugi::net
