#include "recovery/stream/reply_receiver.hpp"

#include "recovery/classify.hpp"

namespace tsugi::recovery {

void ReplyReceiver::parse_body(std::string_view body, bool padded) {
  const dialect::DialectCodec& codec = dialect::get_codec(transform_.from);
  const bool has_events = dialect::is_event_stream(body);
  parsed_reply_ = has_events ? read_stream(codec, body) : parse_reply(codec, body, {.padded = padded});
  body_ = has_events ? "" : body;
}

Failure ReplyReceiver::classify(const ErrorClassifier& classifier, const dialect::Request& request,
                                std::optional<Tokens> max_tokens) {
  using dialect::StopReason;
  dialect::Reply& reply = get_reply();
  if (dialect::get_codec(transform_.from).may_misreport_truncation && reply.stop == StopReason::complete &&
      reply.usage && reply.usage->output == max_tokens) {
    reply.stop = StopReason::max_tokens;
    reply.stop_corrected = true;
  }
  Failure failure = classify_reply(classifier, reply, is_relayed());
  if (failure.kind == FailureClass::ok && request.get_features().structured_output &&
      reply.stop == StopReason::complete && !reply.has_block(dialect::BlockKind::tool_call) &&
      !json::is_valid(reply.get_text())) {
    failure.kind = FailureClass::output_truncated;
  }
  has_answer_ = failure.kind == FailureClass::ok ||
                (reply.stop && reply.stop != StopReason::unusable && reply.open_choices == 0 &&
                 (reply.error.empty() || failure.kind == FailureClass::output_truncated));
  if (merger_ && has_answer_) {
    merger_->finish(reply, transform_);
  }
  has_answer_ &= !is_continuation_rejected();
  is_malformed_ = !has_answer_ && reply.error.empty() && !is_continuation_rejected();
  return is_continuation_rejected() ? Failure{.kind = FailureClass::stream_broken} : failure;
}

bool ReplyReceiver::has_new_output() const {
  return merger_ ? merger_->has_new_text() || get_reply().has_block(dialect::BlockKind::tool_call)
                 : get_reply().get_output_size() > 0;
}

dialect::Reply ReplyReceiver::make_client_reply() const {
  return merger_ ? merger_->get_merged() : apply_transform(get_reply(), transform_);
}

void ReplyReceiver::flush_text(ClientStream& client) {
  merger_ ? ReplyEmitter(client).flush(merger_->get_merged()) : relay_->flush_text();
}

void ReplyReceiver::finish_stream(ClientStream& client) {
  if (merger_) {
    ReplyEmitter(client).finish(merger_->get_merged());
  } else {
    relay_ ? relay_->finish() : ReplyEmitter(client, transform_).finish(parsed_reply_);
  }
}

void ReplyReceiver::fail_stream(ClientStream& client, const dialect::ApiError& error) {
  if (relay_) {
    relay_->transfer_to_writer();
  }
  client.get_writer().fail(error);
}

std::optional<std::string> ReplyReceiver::rewrite_body() const {
  if (merger_ || body_.empty() || parsed_reply_.stop_corrected || transform_.is_translation()) {
    return dialect::get_codec(transform_.to).write_reply(make_client_reply());
  }
  if (transform_.needs_patch()) {
    return patch_model_and_signatures(json::Document(body_).get_root(), transform_);
  }
  return std::nullopt;
}

}  // namespace tsugi::recovery
