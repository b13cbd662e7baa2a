#include "recovery/stream/continuation_state.hpp"

#include <algorithm>

#include "recovery/repetition.hpp"
#include "recovery/stream/partial_reply.hpp"
#include "recovery/token_estimate.hpp"

namespace tsugi::recovery {

Continuation ContinuationState::make_continuation(const dialect::Request& base,
                                                  const ModelSpec& model) const {
  const auto selected = partial_reply_ ? select_resume_method(base, *partial_reply_, model) : std::nullopt;
  if (!selected) {
    return {};
  }
  const ResumeMethod method = prefill_failed_ ? ResumeMethod::prompt : *selected;
  return {std::make_unique<dialect::Request>(base.get_codec(),
                                             build_continuation_body(base, *partial_reply_, method)),
          method};
}

std::unique_ptr<ContinuationMerger> ContinuationState::make_merger(const Continuation& continuation) const {
  return partial_reply_
             ? std::make_unique<ContinuationMerger>(*partial_reply_, continuation.method, needs_tool_call_)
             : nullptr;
}

std::optional<ContinuationState> ContinuationState::make_preview(const ReplyReceiver& attempt) const {
  ContinuationState preview = *this;
  if (has_progress(attempt)) {
    preview.needs_tool_call_ = attempt.get_reply().has_block(dialect::BlockKind::tool_call);
    preview.partial_reply_ =
        std::make_shared<dialect::Reply>(make_partial_reply(attempt.make_client_reply()));
    if (find_resume_error(client_request_, *preview.partial_reply_)) {
      return std::nullopt;
    }
  }
  return preview;
}

bool ContinuationState::has_progress(const ReplyReceiver& attempt) const {
  if (!is_output_sent() && !attempt.has_answer()) {
    return false;
  }
  const ContinuationMerger* merger = attempt.get_merger();
  return merger != nullptr ? merger->has_new_text() : is_output_sent() || attempt.get_reply().has_text();
}

Outcome ContinuationState::make_attempt_outcome(Outcome outcome, const ReplyReceiver& attempt) const {
  outcome.has_answer = outcome.failure.kind == FailureClass::ok || attempt.has_answer();
  if (outcome.failure.kind == FailureClass::ok) {
    return outcome;
  }
  if (has_progress(attempt)) {
    outcome.progress = is_output_sent() ? OutputProgress::sent : OutputProgress::buffered;
    outcome.resume_error =
        find_resume_error(client_request_, make_partial_reply(attempt.make_client_reply()));
  } else if (is_output_sent()) {
    outcome.progress = OutputProgress::sent_earlier;
  }
  if (attempt.is_continuation_rejected()) {
    outcome.continuation = ContinuationStatus::rejected;
  } else if (outcome.failure.kind == FailureClass::output_truncated &&
             ends_in_repetition(attempt.get_reply())) {
    outcome.continuation = ContinuationStatus::repetitive;
  } else if (attempt.get_reply().has_block(dialect::BlockKind::tool_call)) {
    outcome.continuation = ContinuationStatus::tool_call_truncated;
  }
  return outcome;
}

void ContinuationState::save_partial_reply(ReplyReceiver& attempt, const Usage& billed) {
  prefill_failed_ |= attempt.is_continuation_rejected();
  if (!has_progress(attempt)) {
    return;
  }
  needs_tool_call_ = attempt.get_reply().has_block(dialect::BlockKind::tool_call);
  dialect::Reply partial = make_partial_reply(attempt.make_client_reply());
  const std::optional<Usage> usage = attempt.get_merger() != nullptr ? partial.usage : billed;
  if (is_output_sent()) {
    // The reply as sent to the client has the ids and indexes that the stream must preserve.
    attempt.flush_text(*stream_);
    partial = stream_->get_writer().get_sent_reply();
  }
  partial.usage = usage;
  if (needs_tool_call_) {
    // The tool call will be regenerated, so its tokens do not count as delivered.
    partial.usage->output = std::min(partial.usage->output, estimate_tokens(partial));
  }
  partial_reply_ = std::make_shared<dialect::Reply>(std::move(partial));
}

}  // namespace tsugi::recovery
