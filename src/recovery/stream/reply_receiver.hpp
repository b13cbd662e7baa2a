#pragma once

#include <memory>
#include <optional>
#include <string>

#include "dialect/request.hpp"
#include "recovery/classifier/error_classifier.hpp"
#include "recovery/stream/stream_relay.hpp"

namespace tsugi::recovery {

/// Reads and classifies the reply of one attempt, streamed or not, and writes it out for the client.
class ReplyReceiver {
 public:
  /// `merger` is set if the attempt continues earlier ones.
  ReplyReceiver(dialect::ResponseTransform transform, std::unique_ptr<ContinuationMerger> merger)
      : transform_(std::move(transform)), merger_(std::move(merger)) {}
  ReplyReceiver(const ReplyReceiver&) = delete;
  ReplyReceiver& operator=(const ReplyReceiver&) = delete;

  /// Call one of these two, then `classify`. `body` must outlive this object.
  StreamRelay& start_relay(ClientStream& client) { return relay_.emplace(client, transform_, merger_.get()); }
  void parse_body(std::string_view body, bool padded);
  /// `request` is the client's, and `max_tokens` the limit that was sent.
  Failure classify(const ErrorClassifier& classifier, const dialect::Request& request,
                   std::optional<Tokens> max_tokens);

  /// The provider returned a stop reason, so the reply can be delivered, even if truncated.
  bool has_answer() const { return has_answer_; }
  /// After `classify`: the reply has neither a usable stop reason nor an error.
  bool is_malformed() const { return is_malformed_; }
  /// A stream has output that the client would receive, now or at its end.
  bool has_new_output() const;
  bool is_relayed() const { return relay_.has_value(); }
  bool is_continuation_rejected() const { return merger_ && merger_->is_rejected(); }
  const dialect::Reply& get_reply() const { return relay_ ? relay_->get_reply() : parsed_reply_; }
  dialect::Reply& get_reply() { return relay_ ? relay_->get_reply() : parsed_reply_; }
  const dialect::ResponseTransform& get_transform() const { return transform_; }
  /// Null unless the attempt is a continuation.
  ContinuationMerger* get_merger() const { return merger_.get(); }
  /// Returns the output of this and the continued attempts, in the client's dialect.
  dialect::Reply make_client_reply() const;

  /// Sends the buffered text to `client`, before another attempt continues this one.
  void flush_text(ClientStream& client);
  /// Sends the rest of the reply, and ends the stream.
  void finish_stream(ClientStream& client);
  /// Ends the stream with `error`.
  void fail_stream(ClientStream& client, const dialect::ApiError& error);
  /// Returns the non-streaming reply for the client, or nullopt if the provider's body needs no change.
  std::optional<std::string> rewrite_body() const;

 private:
  dialect::ResponseTransform transform_;
  std::unique_ptr<ContinuationMerger> merger_;
  std::optional<StreamRelay> relay_;
  dialect::Reply parsed_reply_;
  /// Empty if the reply arrived as events.
  std::string_view body_;
  bool has_answer_ = false;
  bool is_malformed_ = false;
};

/// The class of a stream that the transport ended before its stop reason.
constexpr FailureClass classify_interruption(bool timed_out, bool has_output) {
  return timed_out && !has_output ? FailureClass::timeout : FailureClass::stream_broken;
}

}  // namespace tsugi::recovery
