#include "gateway/job/delivery.hpp"

#include "gateway/upstream/final_error.hpp"
#include "recovery/stream/partial_reply.hpp"

namespace tsugi::gateway {
namespace {

void deliver_answer(const RequestContext& context, UpstreamAttempt& attempt, ResponseWriter& writer) {
  const AttemptResult& result = attempt.get_result();
  recovery::ReplyReceiver& receiver = attempt.get_receiver();
  if (result.failure.kind == FailureClass::output_truncated ||
      result.failure.kind == FailureClass::context_too_long) {
    recovery::mark_truncated(receiver.get_merger() != nullptr ? receiver.get_merger()->get_merged()
                                                              : receiver.get_reply());
  }
  if (writer.is_streaming()) {
    receiver.finish_stream(writer.get_stream());
    writer.end_stream(attempt.get_source());
    return;
  }
  const std::optional<std::string> rewritten =
      context.is_generation() ? receiver.rewrite_body() : std::nullopt;
  writer.respond(result.status, attempt.get_source(), rewritten ? *rewritten : result.body);
}

void deliver_error(const RequestContext& context, UpstreamAttempt& attempt, ResponseWriter& writer) {
  const AttemptResult& result = attempt.get_result();
  const FinalError error = make_final_error(result, context.request.get_codec());
  if (writer.needs_error_event(result.failure.kind)) {
    attempt.get_receiver().fail_stream(writer.get_stream(), error.api_error);
    writer.end_stream(attempt.get_source());
    return;
  }
  const auto elapsed = std::chrono::floor<Duration>(net::Clock::now() - result.end_time);
  writer.respond_error(error.api_error, attempt.get_source(), error.body,
                       result.failure.retry_after.value_or(Duration{}) - elapsed);
}

}  // namespace

void deliver_result(const RequestContext& context, UpstreamAttempt& attempt, ResponseWriter& writer) {
  (attempt.get_result().has_answer() ? deliver_answer : deliver_error)(context, attempt, writer);
}

}  // namespace tsugi::gateway
