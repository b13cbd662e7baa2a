#include "sim/vendor_errors.hpp"

#include <algorithm>
#include <array>

#include <fmt/format.h>

namespace tsugi::sim {
namespace {

struct ErrorTemplate {
  int status;
  std::string_view code;
  /// Format string; may use `{model}`, `{input}`, `{budget}`, `{total}`, `{window}` and `{cap}`.
  std::string_view message;
};

struct VendorErrorTemplates {
  ErrorTemplate anthropic;
  ErrorTemplate openai;
};

struct ScriptedError {
  FaultKind kind;
  VendorErrorTemplates templates;
};

constexpr auto scripted_errors = std::to_array<ScriptedError>({
    {FaultKind::overloaded,
     {{529, "", "Overloaded"},
      {503, "server_is_overloaded", "The engine is currently overloaded, please try again later."}}},
    {FaultKind::server_error,
     {{500, "", "Internal server error"},
      {500, "server_error", "The server had an error while processing your request. Sorry about that!"}}},
    {FaultKind::rate_limited,
     {{429, "", "This request would exceed the rate limit for your organization of 50 requests per minute."},
      {429, "rate_limit_exceeded",
       "Rate limit reached for {model} on requests per min (RPM): Limit 500, Used 500, Requested 1."}}},
    {FaultKind::timeout, {{504, "", "Request timed out"}, {408, "timeout", "Request timed out."}}},
    {FaultKind::quota_exhausted,
     {{400, "",
       "Your credit balance is too low to access the Anthropic API. Please go to Plans & Billing to upgrade "
       "or purchase credits."},
      {429, "insufficient_quota",
       "You exceeded your current quota, please check your plan and billing details."}}},
    {FaultKind::auth,
     {{401, "", "invalid x-api-key"}, {401, "invalid_api_key", "Incorrect API key provided."}}},
    {FaultKind::model_unavailable,
     {{404, "", "model: {model}"},
      {404, "model_not_found", "The model `{model}` does not exist or you do not have access to it."}}},
    {FaultKind::invalid_request,
     {{400, "",
       "tools.0.custom.input_schema: JSON schema is invalid. It must match JSON Schema draft 2020-12."},
      {400, "invalid_function_parameters",
       "Invalid schema for function 'search': In context=('properties', 'terms'), array schema missing "
       "items."}}},
    {FaultKind::content_blocked,
     {{400, "", "Output blocked by content filtering policy"},
      {400, "invalid_prompt",
       "Invalid prompt: your prompt was flagged as potentially violating our usage policy."}}},
});

constexpr VendorErrorTemplates input_over_window{
    {400, "", "prompt is too long: {input} tokens > {window} maximum"},
    {400, "context_length_exceeded",
     "This model's maximum context length is {window} tokens. However, your messages resulted in {input} "
     "tokens. Please reduce the length of the messages."}};

constexpr VendorErrorTemplates max_tokens_over_limit{
    {400, "",
     "max_tokens: {budget} > {cap}, which is the maximum allowed number of output tokens for {model}"},
    {400, "invalid_value",
     "max_tokens is too large: {budget}. This model supports at most {cap} completion tokens, whereas you "
     "provided {budget}."}};

constexpr VendorErrorTemplates total_over_window{
    {400, "",
     "input length and `max_tokens` exceed context limit: {input} + {budget} > {window}, decrease input "
     "length or `max_tokens` and try again"},
    {400, "context_length_exceeded",
     "This model's maximum context length is {window} tokens. However, you requested {total} tokens ({input} "
     "in the messages, {budget} in the completion). Please reduce the length of the messages or "
     "completion."}};

dialect::ApiError format_vendor_error(const VendorErrorTemplates& templates, const MockRequest& request,
                                      const MockModelConfig& config = {}) {
  const ErrorTemplate& error_template =
      request.dialect == Dialect::messages ? templates.anthropic : templates.openai;
  const Tokens max_tokens = request.max_tokens.value_or(Tokens{});
  return {.status = error_template.status,
          .code = std::string(error_template.code),
          .message = fmt::format(
              fmt::runtime(error_template.message), fmt::arg("model", request.model),
              fmt::arg("input", request.input.count()), fmt::arg("budget", max_tokens.count()),
              fmt::arg("total", (request.input + max_tokens).count()),
              fmt::arg("window", config.context_window.count()), fmt::arg("cap", config.max_output.count()))};
}

}  // namespace

std::optional<dialect::ApiError> make_scripted_error(FaultKind kind, const MockRequest& request) {
  const auto* const row = std::ranges::find(scripted_errors, kind, &ScriptedError::kind);
  return row == scripted_errors.end() ? std::nullopt
                                      : std::optional{format_vendor_error(row->templates, request)};
}

std::optional<dialect::ApiError> check_token_limits(const MockModelConfig& config,
                                                    const MockRequest& request) {
  if (request.input > config.context_window) {
    return format_vendor_error(input_over_window, request, config);
  }
  if (request.max_tokens > config.max_output) {
    return format_vendor_error(max_tokens_over_limit, request, config);
  }
  if (request.max_tokens > config.context_window - request.input) {
    return format_vendor_error(total_over_window, request, config);
  }
  return std::nullopt;
}

}  // namespace tsugi::sim
