#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "admission/call_monitor.hpp"
#include "gateway/context/request_context.hpp"
#include "gateway/downstream/stream_sink.hpp"
#include "gateway/upstream/attempt_result.hpp"
#include "gateway/upstream/upstream_request.hpp"
#include "net/http_client_call.hpp"
#include "recovery/stream/reply_receiver.hpp"

namespace tsugi::gateway {

/// What a stream's latest bytes have shown.
struct StreamProgress {
  /// Absent if the attempt has only been waiting for the client.
  std::optional<admission::StreamActivity> activity;
  bool is_output = false;
  Headers headers;
  net::Deadline time;
};
using StreamObserver = std::function<void(const StreamProgress&)>;

/// One upstream call: its connection, cancellation token, timeouts and reply. It ends with `reject`,
/// `abandon`, `receive`, or a `send` or `preview` that returns false, and may then outlive its
/// `RequestContext`.
class UpstreamAttempt {
 public:
  struct Options {
    UpstreamTarget target;
    bool hides_model = false;
    dialect::ResponseTransform transform;
    /// Set if the attempt continues earlier ones.
    std::unique_ptr<recovery::ContinuationMerger> merger;
  };

  UpstreamAttempt(const RequestContext& context, Options options);
  ~UpstreamAttempt();

  /// Unless `may_retry`, a spend denial does not invite the client to retry.
  void reject(AdmissionRejection rejection, bool may_retry);
  /// Returns true once the response head has arrived. `timeout` is for the first output, or a non-streaming
  /// reply.
  net::Task<bool> send(std::unique_ptr<UpstreamRequest> request, Duration timeout);
  /// Reads and classifies the response, and returns false. With a `sink`, output is forwarded as it arrives.
  net::Task<bool> receive(StreamSink* sink, StreamObserver observer) {
    return read_response(sink, std::move(observer), false);
  }

  /// For a hedge: reads without forwarding. Returns true at the first new output; `adopt` and `receive`, or
  /// `abandon`, must follow.
  net::Task<bool> preview(StreamObserver observer);
  /// Makes `receive` start over on the bytes that `preview` has read.
  void adopt(std::unique_ptr<recovery::ContinuationMerger> merger);
  /// Cancels the call, because another has produced output.
  void supersede();
  void abandon();

  bool is_waiting_for_client() const { return is_flushing_; }
  const AttemptResult& get_result() const { return *result_; }
  recovery::ReplyReceiver& get_receiver() { return *receiver_; }
  ResponseSource get_source() const;

 private:
  /// What `complete` needs besides the state of the call.
  struct Completion {
    Failure failure;
    /// Set for a `TransportError`.
    std::optional<std::string> cause;
    net::CallError error = net::CallError::none;
    std::string_view body;
  };

  /// The state of a `preview`.
  struct Preview;

  net::Task<bool> read_response(StreamSink* sink, StreamObserver observer, bool is_preview);
  net::Task<bool> receive_body(bool is_preview);
  net::Task<bool> relay_stream(StreamSink& sink, StreamObserver observer, bool is_preview);
  void report_progress(recovery::StreamRelay::Progress progress, net::Deadline now,
                       const StreamObserver& observer) const;
  void extend_deadline(bool has_output, net::Deadline now, net::Deadline last_output);
  Completion make_call_failure(net::CallError error) const;
  Completion classify_body(net::HttpClientCall::BodyChunk body);
  Completion classify_non_generation(std::string_view body);
  Completion classify_reply();
  ErrorSource find_error_source(net::CallError error) const;
  Completion classify_stream(net::CallError error, bool has_output);
  void complete(const Completion& completion);

  const RequestContext& context_;
  UpstreamTarget target_;
  bool hides_model_;
  std::optional<Tokens> max_tokens_;
  net::Cancellation cancellation_;
  net::Cancellation::Hook request_cancellation_;
  bool is_superseded_ = false;
  bool is_flushing_ = false;
  /// Owns the response's headers and body.
  net::HttpClientCall call_;
  /// Counts the retained bytes against the buffer quota.
  net::QuotaReservation quota_;
  /// Precedes `receiver_`, which may refer to its stream.
  std::unique_ptr<Preview> preview_;
  /// Always set.
  std::optional<recovery::ReplyReceiver> receiver_;
  int status_ = 0;
  net::Deadline start_time_ = net::Clock::now();
  /// Deadline of the next read from the provider.
  net::Deadline deadline_;
  /// For a stream: the time before its first output and inside reasoning blocks.
  net::Clock::duration thinking_time_{};
  std::optional<const AttemptResult> result_;
};

}  // namespace tsugi::gateway
