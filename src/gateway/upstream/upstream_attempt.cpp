#include "gateway/upstream/upstream_attempt.hpp"

#include <algorithm>
#include <utility>

#include "core/text.hpp"
#include "dialect/openai_usage.hpp"
#include "gateway/downstream/local_responses.hpp"
#include "recovery/classify.hpp"

namespace tsugi::gateway {
namespace {

using net::CallError;
using recovery::StreamRelay;

constexpr std::size_t max_reply_size = std::size_t{256} << 20;
constexpr std::size_t max_error_size = std::size_t{1} << 20;
/// A stream's retained size is recomputed after this many received bytes. The sum visits every block, so the
/// interval grows with the block count.
constexpr std::size_t size_check_interval = std::size_t{32} << 10;
constexpr std::size_t size_check_bytes_per_block = 16;
/// Keep-alives extend the wait for a reasoning model to at most this multiple of its timeout.
constexpr int max_thinking_timeouts = 12;
/// A connection that the server had already closed fails within a round trip.
constexpr Duration max_stale_latency{100};

/// False if the provider reported an error before it processed anything.
bool shows_processing(const dialect::Reply& reply) {
  return reply.error.empty() || reply.get_output_size() > 0 ||
         reply.has_block(dialect::BlockKind::thinking) || (reply.stop && reply.has_input_count());
}

}  // namespace

/// A sink that sends nothing, and the response bytes read so far.
struct UpstreamAttempt::Preview final : StreamSink {
  explicit Preview(const dialect::DialectCodec& codec) : stream(codec, {.buffered = true}) {}

  recovery::ClientStream& get_stream() override { return stream; }
  void write(const ResponseSource& /*source*/) override {}
  bool needs_flush() const override { return false; }
  net::Task<> flush() override { co_return; }

  recovery::ClientStream stream;
  std::string events;
  /// What `receive` reads first.
  std::optional<net::HttpClientCall::BodyChunk> replay;
};

UpstreamAttempt::UpstreamAttempt(const RequestContext& context, Options options)
    : context_(context),
      target_(options.target),
      hides_model_(options.hides_model),
      request_cancellation_(*context.cancellation, [this] { cancellation_.request(); }),
      call_(target_.model->provider->endpoint.origin, cancellation_),
      quota_(*context.gateway.process.buffer_quota),
      receiver_(std::in_place, std::move(options.transform), std::move(options.merger)) {}

UpstreamAttempt::~UpstreamAttempt() = default;

void UpstreamAttempt::reject(AdmissionRejection rejection, bool may_retry) {
  // A spend denial names no model, so the client receives it unchanged.
  const bool is_spend_denial = rejection.cause == AdmissionRejection::Cause::spend_limit;
  hides_model_ &= !is_spend_denial;
  if (is_spend_denial && !may_retry) {
    rejection.retry_after = {};
  }
  const Failure failure{.kind = rejection.kind, .retry_after = rejection.retry_after};
  result_.emplace(AttemptResult{.target = target_,
                                .detail = std::move(rejection),
                                .failure = failure,
                                .hides_model = hides_model_,
                                .reply = receiver_->get_reply(),
                                .end_time = net::Clock::now()});
}

net::Task<bool> UpstreamAttempt::send(std::unique_ptr<UpstreamRequest> request, Duration timeout) {
  deadline_ = net::Clock::now() + timeout;
  max_tokens_ = request->max_tokens;
  const std::vector<std::string_view> body = request->body.get_chunks();
  const CallError error = co_await call_.start({.method = "POST",
                                                .target = request->target,
                                                .headers = request->headers,
                                                .body = body,
                                                .use_pool = request->pooled},
                                               target_.model->timeouts.connect, deadline_);
  if (error == CallError::none) {
    status_ = call_.get_status();
  } else {
    complete(make_call_failure(error));
  }
  co_return error == CallError::none;
}

net::Task<bool> UpstreamAttempt::read_response(StreamSink* sink, StreamObserver observer, bool is_preview) {
  const bool is_relayed = sink != nullptr && recovery::is_success(status_) &&
                          !contains(find_header(call_.get_headers(), "content-type"), "json");
  return is_relayed ? relay_stream(*sink, std::move(observer), is_preview) : receive_body(is_preview);
}

net::Task<bool> UpstreamAttempt::preview(StreamObserver observer) {
  preview_ = std::make_unique<Preview>(context_.request.get_codec());
  return read_response(context_.is_streaming() ? preview_.get() : nullptr, std::move(observer), true);
}

void UpstreamAttempt::adopt(std::unique_ptr<recovery::ContinuationMerger> merger) {
  dialect::ResponseTransform transform = receiver_->get_transform();
  receiver_.emplace(std::move(transform), std::move(merger));
  thinking_time_ = {};
}

void UpstreamAttempt::supersede() {
  is_superseded_ = true;
  cancellation_.request();
}

void UpstreamAttempt::abandon() {
  supersede();
  complete(make_call_failure(CallError::cancelled));
}

ResponseSource UpstreamAttempt::get_source() const {
  if (hides_model_) {
    return {.model_name = context_.model.name};
  }
  if (status_ == 0) {
    return {.model_name = result_->get_rejection() != nullptr ? std::string_view{} : target_.model->name};
  }
  return {target_.model->name, target_.model->provider, call_.get_headers()};
}

net::Task<bool> UpstreamAttempt::receive_body(bool is_preview) {
  net::HttpClientCall::BodyChunk body;
  if (preview_ && preview_->replay) {
    body = *preview_->replay;
  } else {
    body = co_await call_.read_all(recovery::is_success(status_) ? max_reply_size : max_error_size, deadline_,
                                   &quota_);
  }
  Completion completion = classify_body(body);
  if (is_preview && (completion.failure.kind == FailureClass::ok || receiver_->has_answer())) {
    preview_->replay = body;
    co_return true;
  }
  // An incomplete error body cannot be forwarded. Events are billed by their parsed output.
  const bool is_usable = recovery::is_success(status_)
                             ? body.error != CallError::none || !dialect::is_event_stream(body.bytes)
                             : body.error == CallError::none;
  completion.body = is_usable ? body.bytes : "";
  complete(completion);
  co_return false;
}

UpstreamAttempt::Completion UpstreamAttempt::classify_body(net::HttpClientCall::BodyChunk body) {
  if (!recovery::is_success(status_)) {
    return {context_.gateway.classifier.classify(status_, call_.get_headers(), body.bytes)};
  }
  if (body.error != CallError::none) {
    return make_call_failure(body.error);
  }
  if (!context_.is_generation()) {
    return classify_non_generation(body.bytes);
  }
  receiver_->parse_body(body.bytes, true);
  std::vector<dialect::Block>& blocks = receiver_->get_reply().blocks;
  if (!quota_.try_overcommit_to(
          net::get_counted_bytes(body.bytes.size() + (blocks.size() * sizeof(dialect::Block))))) {
    blocks = {};
    return make_call_failure(CallError::buffer_limit);
  }
  return classify_reply();
}

/// Token counts and embeddings have no stop reason: any JSON object without `error` is a success.
UpstreamAttempt::Completion UpstreamAttempt::classify_non_generation(std::string_view body) {
  const bool is_embedding = context_.kind == CallKind::embedding;
  const json::Document document(body, {.depth = is_embedding ? 2 : 3, .padded = true});
  if (!document.get_root().is_object()) {
    return {{.kind = FailureClass::server_error}, "its reply is not a JSON object"};
  }
  if (document.get_root()["error"]) {
    receiver_->get_reply().error = body;
    return {context_.gateway.classifier.classify(status_, call_.get_headers(), body)};
  }
  read_usage(is_embedding ? dialect::chat_usage : dialect::responses_usage, document.get_root()["usage"],
             receiver_->get_reply());
  return {};
}

UpstreamAttempt::Completion UpstreamAttempt::classify_reply() {
  Completion completion{receiver_->classify(context_.gateway.classifier, context_.request, max_tokens_)};
  if (receiver_->is_continuation_rejected()) {
    completion.cause = "the reply was interrupted, and the continuation did not match it";
  } else if (!receiver_->has_answer() && receiver_->get_reply().error.empty()) {
    completion.cause = receiver_->is_relayed() ? "its stream ended before the reply was complete"
                                               : "its reply has no usable content";
  }
  return completion;
}

UpstreamAttempt::Completion UpstreamAttempt::make_call_failure(CallError error) const {
  const bool timed_out = error == CallError::timeout || error == CallError::connect_timeout;
  return {{.kind = timed_out ? FailureClass::timeout : FailureClass::server_error},
          call_.describe_error(error),
          error};
}

void UpstreamAttempt::extend_deadline(bool has_output, net::Deadline now, net::Deadline last_output) {
  const Timeouts& timeouts = target_.model->timeouts;
  const Duration timeout = has_output ? timeouts.idle : timeouts.first_output;
  deadline_ = std::min(now + timeout,
                       last_output + std::max(timeout * max_thinking_timeouts, context_.get_deadline()));
}

void UpstreamAttempt::report_progress(StreamRelay::Progress progress, net::Deadline now,
                                      const StreamObserver& observer) const {
  using enum admission::StreamActivity;
  const dialect::Reply& reply = receiver_->get_reply();
  const bool is_in_text =
      !reply.stop && (reply.blocks.empty() || reply.blocks.back().kind == dialect::BlockKind::text);
  const bool is_output = progress == StreamRelay::Progress::output;
  if (is_output || (!is_in_text && (progress != StreamRelay::Progress::none || reply.stop))) {
    observer({.activity = is_in_text ? text : other,
              .is_output = is_output,
              .headers = call_.get_headers(),
              .time = now});
  }
}

net::Task<bool> UpstreamAttempt::relay_stream(StreamSink& sink, StreamObserver observer, bool is_preview) {
  StreamRelay& relay = receiver_->start_relay(sink.get_stream());
  const ResponseSource source = get_source();
  bool has_output = false;
  bool has_reasoning = false;
  std::size_t received = 0;
  std::size_t next_size_check = size_check_interval;
  net::Deadline last_read = start_time_;
  net::Deadline last_output = start_time_;
  net::HttpClientCall::BodyChunk chunk;
  while (true) {
    if (preview_ && preview_->replay) {
      chunk = *std::exchange(preview_->replay, std::nullopt);
    } else {
      chunk = co_await call_.read(deadline_);
    }
    if (is_superseded_) {
      // Bytes that arrived meanwhile must not reach the client.
      chunk = {.error = CallError::cancelled};
    } else if (is_preview) {
      preview_->events += chunk.bytes;
    }
    const net::Deadline now = net::Clock::now();
    if (!has_output || relay.get_reply().is_thinking()) {
      thinking_time_ += now - last_read;
    }
    last_read = now;
    const StreamRelay::Progress progress = relay.feed(chunk.bytes);
    received += chunk.bytes.size();
    if (chunk.is_last && !relay.is_finished()) {
      relay.feed_end();
    }
    report_progress(progress, now, observer);
    if (relay.is_finished() || chunk.is_last || chunk.error != CallError::none || received > max_reply_size) {
      break;
    }
    if (is_preview && progress == StreamRelay::Progress::output && receiver_->has_new_output()) {
      preview_->replay = {.bytes = preview_->events};
      co_return true;
    }
    if (received >= next_size_check) {
      next_size_check =
          received + size_check_interval + (relay.get_reply().blocks.size() * size_check_bytes_per_block);
      if (!quota_.try_overcommit_to(net::get_counted_bytes(relay.get_buffered_size()))) {
        chunk.error = CallError::buffer_limit;
        break;
      }
    }
    sink.write(source);
    if (sink.needs_flush()) {
      is_flushing_ = true;
      co_await sink.flush();
      is_flushing_ = false;
      last_read = net::Clock::now();
      observer({.time = last_read});
    }
    has_output |= progress == StreamRelay::Progress::output;
    has_reasoning = has_reasoning || relay.get_reply().is_thinking();
    last_output = progress == StreamRelay::Progress::output ? last_read : last_output;
    if (progress != StreamRelay::Progress::none && (has_output || has_reasoning)) {
      extend_deadline(has_output, last_read, last_output);
    }
  }
  const Completion completion = classify_stream(chunk.error, has_output);
  if (is_preview && receiver_->has_answer()) {
    preview_->replay = {.error = chunk.error, .bytes = preview_->events, .is_last = chunk.is_last};
    co_return true;
  }
  complete(completion);
  co_return false;
}

UpstreamAttempt::Completion UpstreamAttempt::classify_stream(CallError error, bool has_output) {
  if (receiver_->get_reply().ended) {
    call_.release_when_finished();
  }
  Completion completion = classify_reply();
  if (completion.failure.kind == FailureClass::stream_broken && error != CallError::none) {
    completion = {{.kind = recovery::classify_interruption(error == CallError::timeout, has_output)},
                  call_.describe_error(error),
                  error};
  }
  return completion;
}

ErrorSource UpstreamAttempt::find_error_source(CallError error) const {
  if (context_.is_cancelled()) {
    return ErrorSource::downstream;
  }
  if (call_.was_stale() && !is_superseded_) {
    return ErrorSource::stale_connection;
  }
  const bool is_local = is_superseded_ || error == CallError::descriptor_limit ||
                        error == CallError::buffer_limit || receiver_->is_continuation_rejected();
  return is_local ? ErrorSource::gateway : ErrorSource::upstream;
}

void UpstreamAttempt::complete(const Completion& completion) {
  const net::Deadline now = net::Clock::now();
  const auto latency = std::chrono::round<Duration>(now - start_time_);
  const dialect::Reply& reply = receiver_->get_reply();
  const FailureClass kind = completion.failure.kind;
  const bool was_cancelled = is_superseded_ && completion.error == CallError::cancelled;
  call_.close();
  AttemptResult::Detail detail = AttemptResult::Answer{};
  if (was_cancelled) {
    detail = AttemptResult::TransportError{
        make_call_error(FailureClass::timeout, "it was cancelled, since another call produced output first")};
  } else if (completion.cause) {
    detail = AttemptResult::TransportError{make_call_error(kind, *completion.cause)};
  } else if (kind != FailureClass::ok && !receiver_->has_answer()) {
    detail = AttemptResult::HttpError{recovery::is_success(status_) ? reply.error : completion.body};
  }
  Duration unobserved_time = reply.stop ? Duration{} : latency;
  if (receiver_->is_relayed()) {
    unobserved_time = target_.model->reasoning == Reasoning::none
                          ? Duration{}
                          : std::chrono::round<Duration>(thinking_time_);
  }
  result_.emplace(AttemptResult{
      .target = target_,
      .detail = std::move(detail),
      .failure = completion.failure,
      .source = kind == FailureClass::ok ? ErrorSource::upstream : find_error_source(completion.error),
      .timed_out = receiver_->is_relayed() && completion.error == CallError::timeout,
      .is_malformed = receiver_->is_malformed() && completion.error == CallError::none,
      .is_superseded = was_cancelled,
      .hides_model = hides_model_,
      .max_tokens = max_tokens_,
      .is_request_sent = call_.is_request_sent(),
      .may_be_billed =
          status_ == 0 ? call_.is_request_complete() && !(call_.was_stale() && latency < max_stale_latency)
                       : recovery::is_success(status_) && shows_processing(reply),
      .status = status_,
      .headers = status_ == 0 ? Headers{} : call_.get_headers(),
      .body = completion.body,
      .reply = reply,
      .unobserved_time = unobserved_time,
      .latency = latency,
      .end_time = now});
}

}  // namespace tsugi::gateway
