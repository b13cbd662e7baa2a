#include "gateway/upstream/final_error.hpp"

#include <fmt/format.h>

#include "gateway/downstream/local_responses.hpp"
#include "recovery/classify.hpp"

namespace tsugi::gateway {
namespace {

/// For an error inside a 200 response.
int get_default_status(FailureClass kind, Dialect client) {
  switch (kind) {
    case FailureClass::overloaded:
      return dialect::get_codec(client).overloaded_status;
    case FailureClass::rate_limited:
    case FailureClass::quota_exhausted:
      return 429;
    case FailureClass::timeout:
      return 504;
    case FailureClass::auth:
      return 401;
    case FailureClass::model_unavailable:
      return 404;
    case FailureClass::server_error:
    case FailureClass::stream_broken:
      return 502;
    default:
      return 400;
  }
}

/// Clients detect an overload by its status, and a context overflow by their vendor's message text.
dialect::ApiError translate_error(dialect::ApiError error, const Failure& failure, Dialect client) {
  if (failure.kind == FailureClass::overloaded && error.status >= 500) {
    error.status = get_default_status(failure.kind, client);
  } else if (failure.kind == FailureClass::context_too_long) {
    std::string prefix(dialect::get_codec(client).overflow_message);
    if (failure.input_tokens && failure.context_window) {
      prefix += fmt::format(": {} tokens > {} maximum", failure.input_tokens->count(),
                            failure.context_window->count());
    }
    error.status = 400;
    error.message = fmt::format("{}. The provider said: {}", prefix, error.message);
  }
  return error;
}

dialect::ApiError make_rejection_error(const AdmissionRejection& rejection) {
  // The client may retry after a store failure. The gateway has already waited for any other cause.
  const bool may_retry =
      rejection.cause == AdmissionRejection::Cause::spend_limit && rejection.retry_after > Duration{};
  return {.status = rejection.status,
          .code = rejection.code.empty() ? std::string(name(rejection.kind)) : rejection.code,
          .message = rejection.message,
          .retry_after = may_retry ? std::optional{rejection.retry_after} : std::nullopt};
}

FinalError encode_final_error(dialect::ApiError error, const dialect::DialectCodec& codec) {
  std::string body = codec.write_error(error);
  return {.api_error = std::move(error), .body = std::move(body)};
}

}  // namespace

dialect::ApiError make_cached_error(const AttemptResult& result, Dialect client) {
  const FailureClass kind = result.failure.kind;
  if (kind == FailureClass::auth && !result.target.model->provider->uses_caller_key()) {
    return make_provider_key_error();
  }
  // OpenAI's clients recognize an exhausted quota by this code.
  return {.status = result.status >= 400 && kind != FailureClass::overloaded
                        ? result.status
                        : get_default_status(kind, client),
          .code = std::string(kind == FailureClass::quota_exhausted ? "insufficient_quota" : name(kind)),
          .message = fmt::format("No call was sent: the provider recently answered {} for this provider key.",
                                 name(kind))};
}

FinalError make_final_error(const AttemptResult& result, const dialect::DialectCodec& codec) {
  const FailureClass kind = result.failure.kind;
  const ProviderSpec& provider = *result.target.model->provider;
  if (result.hides_model) {
    // The provider's message, or even its address, could reveal the model.
    return encode_final_error(make_call_error(result.timed_out ? FailureClass::timeout : kind, name(kind)),
                              codec);
  }
  if (const AdmissionRejection* rejection = result.get_rejection()) {
    return encode_final_error(make_rejection_error(*rejection), codec);
  }
  if (const auto* transport = std::get_if<AttemptResult::TransportError>(&result.detail)) {
    return encode_final_error(transport->error, codec);
  }
  if (result.status >= 300 && result.status < 400) {
    return encode_final_error(
        make_call_error(kind,
                        fmt::format("it answered with a {} redirect; check its base_url", result.status)),
        codec);
  }
  if (kind == FailureClass::auth && !provider.uses_caller_key()) {
    return encode_final_error(make_provider_key_error(), codec);
  }
  const std::string_view provider_body = std::get<AttemptResult::HttpError>(result.detail).body;
  const json::Document document(provider_body, {.depth = 2});
  const json::Value code = document.get_root()["error"]["code"];
  FinalError error = encode_final_error(
      {.status = result.status >= 400 ? result.status : get_default_status(kind, codec.dialect),
       .code = code.is_string() ? code.get_string() : std::string(name(kind)),
       .message = recovery::extract_error_message(provider_body)},
      codec);
  if (error.api_error.message.empty()) {
    error.api_error.message =
        fmt::format("The provider answered with status {} and no message.", result.status);
    error.body = codec.write_error(error.api_error);
  }
  if (kind == FailureClass::context_too_long) {
    error.api_error.code = "context_length_exceeded";
  }
  if (provider.dialect != codec.dialect) {
    return encode_final_error(translate_error(std::move(error.api_error), result.failure, codec.dialect),
                              codec);
  }
  // A failed 200 may also contain a partial reply, which must not be mistaken for a complete one.
  const bool is_error_only =
      result.status >= 400 || (document.get_root()["error"] && !document.get_root()["choices"]);
  if (document.get_root() && is_error_only) {
    error.body = provider_body;
  }
  return error;
}

}  // namespace tsugi::gateway
