#pragma once

#include <variant>

#include "core/admission_rejection.hpp"
#include "core/upstream_target.hpp"
#include "dialect/api_error.hpp"
#include "dialect/reply.hpp"
#include "gateway/downstream/stream_sink.hpp"

namespace tsugi::gateway {

/// How one attempt ended. Its views and references are valid for the lifetime of the `UpstreamAttempt`.
struct AttemptResult {
  /// The call failed with no provider error that could be forwarded.
  struct TransportError {
    dialect::ApiError error;
  };
  /// The provider's error: an error status, or an error inside a 200 response.
  struct HttpError {
    std::string_view body;
  };
  /// A reply with a stop reason, which can be delivered even if truncated.
  struct Answer {};
  using Detail = std::variant<AdmissionRejection, TransportError, HttpError, Answer>;

  bool has_answer() const { return std::holds_alternative<Answer>(detail); }
  /// Null if the call was admitted.
  const AdmissionRejection* get_rejection() const { return std::get_if<AdmissionRejection>(&detail); }

  UpstreamTarget target;
  Detail detail;
  Failure failure;
  ErrorSource source = ErrorSource::upstream;
  /// A stream timed out, before or after its first output.
  bool timed_out = false;
  /// The response ended normally, but held neither a usable reply nor an error.
  bool is_malformed = false;
  /// It was cancelled, because a concurrent attempt produced output first.
  bool is_superseded = false;
  /// The model's name, errors and headers are hidden from the client.
  bool hides_model = false;
  std::optional<Tokens> max_tokens;

  bool is_request_sent = false;
  /// The provider may have accepted the request.
  bool may_be_billed = false;
  /// 0 if no response arrived.
  int status = 0;
  Headers headers;
  /// Empty for a stream.
  std::string_view body;
  /// The output that was received, complete or not.
  const dialect::Reply& reply;
  /// The time in which the model may have generated tokens that were not received.
  Duration unobserved_time{};
  Duration latency{};
  net::Deadline end_time;
};

}  // namespace tsugi::gateway
