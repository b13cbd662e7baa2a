#pragma once

#include <memory>
#include <optional>

#include "recovery/action.hpp"
#include "recovery/stream/reply_receiver.hpp"

namespace tsugi::recovery {

/// The request that makes a model continue a partial reply.
struct Continuation {
  /// Null if there is no text to continue, and the request is sent unchanged.
  std::unique_ptr<dialect::Request> request;
  std::optional<ResumeMethod> method;
};

/// Keeps a request's partial reply between attempts, and builds the requests that continue it.
class ContinuationState {
 public:
  /// `stream` is null for a non-streaming response.
  ContinuationState(const dialect::Request& client_request, ClientStream* stream)
      : client_request_(client_request), stream_(stream) {}

  Continuation make_continuation(const dialect::Request& base, const ModelSpec& model) const;
  /// For the attempt that sends `continuation`. Null if there is no partial reply.
  std::unique_ptr<ContinuationMerger> make_merger(const Continuation& continuation) const;
  /// Returns the state that would follow if `attempt` ended now, without touching the client's stream;
  /// nullopt if its output could not be continued.
  std::optional<ContinuationState> make_preview(const ReplyReceiver& attempt) const;
  /// The attempt has extended the partial reply.
  bool has_progress(const ReplyReceiver& attempt) const;

  /// Completes `outcome`, which describes the call, with what the reply of `attempt` means for a repair.
  Outcome make_attempt_outcome(Outcome outcome, const ReplyReceiver& attempt) const;
  /// Saves the output of `attempt`, whose usage is `billed`, for the next attempt to continue.
  void save_partial_reply(ReplyReceiver& attempt, const Usage& billed);

 private:
  bool is_output_sent() const { return stream_ != nullptr && stream_->is_committed(); }

  const dialect::Request& client_request_;
  ClientStream* stream_;
  std::shared_ptr<const dialect::Reply> partial_reply_;
  bool needs_tool_call_ = false;
  /// The provider ignored a prefill, so later attempts use a prompt.
  bool prefill_failed_ = false;
};

}  // namespace tsugi::recovery
