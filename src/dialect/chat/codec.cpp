#include <utility>

#include "dialect/chat/chat.hpp"
#include "dialect/request.hpp"
#include "dialect/signature.hpp"

namespace tsugi::dialect::chat {
namespace {

constexpr auto max_tokens_names = make_names("max_completion_tokens", "max_tokens");

/// Chat's reasoning text is unsigned, and strict servers reject the field.
void drop_reasoning_text(const Message& message, json::Patch& patch) {
  patch.erase_if(message.source, [](json::Value member) {
    return member.has_key("reasoning_content") || member.has_key("reasoning") ||
           member.has_key("reasoning_details");
  });
}

/// A Chat tool call has its own signature; Gemini requires one on the first call of a batch.
void patch_call_signature(const Part& call, bool is_required, json::Patch& patch) {
  if (is_required) {
    patch.set(call.source, "extra_content", make_extra_content({foreign_call_signature}));
  } else if (call.signature) {
    patch.erase_if(call.source, [](json::Value member) { return member.has_key("extra_content"); });
  }
}

/// A Chat stream reports usage only if `include_usage` is set.
void request_stream_usage(const Request& request, json::Patch& patch) {
  const json::Value options = request.get_shallow_root()["stream_options"];
  if (!options) {
    patch.set(request.get_shallow_root(), "stream_options", R"({"include_usage":true})");
  } else if (options.is_object() && !options["include_usage"].is_true()) {
    patch.set(options, "include_usage", "true");
  }
}

void patch_request(const Request& request, const RequestEncodeOptions& target, bool /*is_fallback*/,
                   json::Patch& patch) {
  if (target.streamed && target.model.provider->supports_stream_options) {
    request_stream_usage(request, patch);
  }
  if (target.prefilled && target.model.provider->prefill_flags) {
    for (const auto& [key, value] : prefill_flags) {
      patch.set(request.get_shallow_root(), key, std::string(value));
    }
  }
}

void patch_signatures(const Message& message, const ProviderSpec& provider, bool is_requested_provider,
                      const PartPredicate& is_own, json::Patch& patch) {
  if (!is_requested_provider) {
    drop_reasoning_text(message, patch);
  }
  bool needs_signature = provider.requires_call_signatures;
  for (const Part& part : message.parts) {
    if (part.kind == PartKind::tool_call) {
      if (!part.signature || !is_own(part)) {
        patch_call_signature(part, needs_signature, patch);
      }
      needs_signature = false;
    }
  }
}

}  // namespace

constinit const DialectCodec dialect_codec{
    .dialect = Dialect::chat,
    .paths = {.generation = "/chat/completions", .embedding = "/embeddings"},
    .history_key = "messages",
    .max_tokens_keys = max_tokens_names,
    .reply_id_prefix = "chatcmpl-",
    .terminator = terminator,
    .has_chat_extensions = true,
    .read_features = read_features,
    .read_request = read_request,
    .find_unsupported_feature = find_unsupported_feature,
    .write_request = write_request,
    .read_reply = read_reply,
    .read_event = read_event,
    .write_reply = write_reply,
    .make_stream_writer = make_stream_writer,
    .write_error = write_error,
    .patch_request = patch_request,
    .patch_signatures = patch_signatures,
};

}  // namespace tsugi::dialect::chat
