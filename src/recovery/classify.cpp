#include "recovery/classify.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "dialect/reply_reader.hpp"

namespace tsugi::recovery {
namespace {

using dialect::BlockKind;
using dialect::StopReason;

FailureClass classify_stop_reason(const dialect::Reply& reply) {
  switch (*reply.stop) {
    case StopReason::max_tokens:
      return FailureClass::output_truncated;
    case StopReason::context_window_exceeded:
      return FailureClass::context_too_long;
    case StopReason::refusal:
      return FailureClass::content_blocked;
    case StopReason::unusable:
      return FailureClass::server_error;
    default:
      if (reply.has_block(BlockKind::refusal)) {
        return FailureClass::content_blocked;
      }
      return std::ranges::any_of(reply.blocks, dialect::is_truncated_call) ? FailureClass::output_truncated
                                                                           : FailureClass::ok;
  }
}

}  // namespace

Failure classify_reply(const ErrorClassifier& classifier, const dialect::Reply& reply, bool streamed) {
  // An error that follows `output_cap` only restates it.
  if (!reply.error.empty() && reply.stop != StopReason::max_tokens) {
    return classifier.classify(200, {}, reply.error);
  }
  if (!reply.stop || reply.open_choices != 0) {
    return {.kind = streamed ? FailureClass::stream_broken : FailureClass::server_error};
  }
  return {.kind = classify_stop_reason(reply)};
}

Failure classify_response(const ErrorClassifier& classifier, Dialect dialect, int status, Headers headers,
                          std::string_view body) {
  if (!is_success(status)) {
    return classifier.classify(status, headers, body);
  }
  const dialect::DialectCodec& codec = dialect::get_codec(dialect);
  const bool streamed = dialect::is_event_stream(body);
  const dialect::Reply reply =
      streamed ? dialect::read_stream(codec, body) : dialect::parse_reply(codec, body);
  if (!streamed && !reply.error.empty() && !reply.stop) {
    return classifier.classify(status, headers, body);
  }
  return classify_reply(classifier, reply, streamed);
}

}  // namespace tsugi::recovery
