#include "dialect/messages/messages.hpp"
#include "dialect/messages/thinking.hpp"
#include "dialect/request.hpp"

namespace tsugi::dialect::messages {
namespace {

constexpr auto max_tokens_names = make_names("max_tokens");

/// Converts `thinking` to the model's style and keeps it below a changed `max_tokens`.
void set_thinking(const Request& request, const RequestEncodeOptions& target, bool is_fallback,
                  json::Patch& patch) {
  const json::Value thinking = request.get_shallow_root()["thinking"];
  const auto thinking_tokens = thinking["budget_tokens"].get_tokens();
  if (!target.max_tokens || (!thinking_tokens && thinking["type"] != "adaptive") ||
      (is_fallback && target.model.reasoning == Reasoning::none)) {
    return;
  }
  const Reasoning current_style = thinking_tokens ? Reasoning::budget : Reasoning::adaptive;
  const Reasoning required_style =
      is_fallback && target.model.reasoning != Reasoning::unknown ? target.model.reasoning : current_style;
  if (required_style != current_style ||
      (target.max_tokens != request.get_max_tokens() && thinking_tokens >= *target.max_tokens)) {
    const std::string replacement =
        format_thinking(*read_effort(request.get_shallow_root()), required_style, *target.max_tokens);
    patch.replace(thinking, replacement.empty() ? R"({"type":"disabled"})" : replacement);
  }
}

}  // namespace

constinit const DialectCodec dialect_codec{
    .dialect = Dialect::messages,
    .paths = {.generation = "/v1/messages",
              .token_count = "/v1/messages/count_tokens",
              .version_prefix = "/v1"},
    .key_header = KeyHeader::x_api_key,
    .version_header = Header{"anthropic-version", "2023-06-01"},
    .history_key = "messages",
    .system_key = "system",
    .max_tokens_keys = max_tokens_names,
    .reply_id_prefix = "msg_",
    .terminator = terminator,
    .overloaded_status = 529,
    .overflow_message = "prompt is too long",
    .reasoning_binding = ReasoningBinding::preceding_history,
    .has_implicit_prefill = true,
    .reports_refusal_as_stop = true,
    .prices_by_service_tier = false,
    .account_surcharge = &PriceFactors::us_inference,
    .read_features = read_features,
    .read_request = read_request,
    .find_unsupported_feature = find_unsupported_feature,
    .write_request = write_request,
    .read_reply = read_reply,
    .read_event = read_event,
    .write_reply = write_reply,
    .make_stream_writer = make_stream_writer,
    .write_error = write_error,
    .patch_request = set_thinking,
};

}  // namespace tsugi::dialect::messages
