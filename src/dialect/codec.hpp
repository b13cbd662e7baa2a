#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/attempt_record.hpp"
#include "core/headers.hpp"
#include "core/model.hpp"
#include "dialect/api_error.hpp"
#include "dialect/block_index.hpp"
#include "dialect/conversation.hpp"
#include "dialect/reply.hpp"
#include "dialect/request_encode_options.hpp"
#include "dialect/request_features.hpp"
#include "json/patch.hpp"

namespace tsugi::dialect {

class Request;
class StreamWriter;

/// What a signed reasoning block is valid with.
enum class ReasoningBinding : std::uint8_t { not_signed, preceding_history, next_item };

using PartPredicate = std::function<bool(const Part&)>;

/// Everything that is specific to one API format, so that other code never branches on a `Dialect`.
struct DialectCodec {
  Dialect dialect;

  /// Appended to the provider's base URL. Empty if the dialect has no such call.
  struct Paths {
    std::string_view generation;
    std::string_view token_count;
    std::string_view embedding;
    std::string_view compaction;
    /// Precedes `/models`.
    std::string_view version_prefix;
  } paths;
  KeyHeader key_header = KeyHeader::authorization;
  /// Sent unless the caller or the settings supply it.
  std::optional<Header> version_header;

  std::string_view history_key;
  /// Empty if the system prompt is a message of the history.
  std::string_view system_key;
  /// Keys for max output tokens, highest precedence first. With several, a model may accept only one.
  std::span<const std::string_view> max_tokens_keys;
  /// Depth of the history in the shallow index. Other members are indexed to depth 3.
  int history_depth = 2;
  std::string_view text_part_type = "text";
  std::string_view reply_id_prefix;
  /// Ends a stream after its stop reason.
  std::string_view terminator;

  /// Clients detect an overload by its status, and a context overflow by the start of its message.
  int overloaded_status = 503;
  std::string_view overflow_message = "The input exceeds the context window";

  ReasoningBinding reasoning_binding = ReasoningBinding::not_signed;
  /// The history may be a string, or absent.
  bool allows_text_history = false;
  /// The provider stores replies unless `store` is false.
  bool stores_replies = false;
  /// A trailing assistant message is continued instead of answered.
  bool has_implicit_prefill = false;
  /// `ProviderSpec::prefill_flags` and `ModelSpec::chat_tools_with_reasoning` apply.
  bool has_chat_extensions = false;
  /// There is no refusal block, only a stop reason.
  bool reports_refusal_as_stop = false;
  /// llama.cpp reports a reply that reached its output token limit as complete.
  bool may_misreport_truncation = false;
  /// False if `service_tier` selects committed capacity, and not a price.
  bool prices_by_service_tier = true;
  /// The price factor that an account setting can apply with no field in the request.
  double PriceFactors::* account_surcharge = &PriceFactors::priority;

  /// `request` needs only the depth of `Request::get_shallow_root`.
  RequestFeatures (*read_features)(json::Value request);
  Conversation (*read_request)(json::Value request);
  /// Returns a feature of `conversation` that this dialect cannot represent, or empty.
  std::string_view (*find_unsupported_feature)(const Conversation& conversation);
  /// Writes every member but `model` and `stream`.
  void (*write_request)(json::Writer& writer, const Conversation& conversation,
                        const RequestEncodeOptions& target);
  /// Leaves `reply.stop` unset if `body` is not a valid reply.
  void (*read_reply)(json::Value body, Reply& reply);
  EventKind (*read_event)(json::Value event, Reply& reply, BlockIndex& block_index);
  std::string (*write_reply)(const Reply& reply);
  /// The writer appends to `out`.
  std::unique_ptr<StreamWriter> (*make_stream_writer)(std::string& out);
  std::string (*write_error)(const ApiError& error);

  // The rest may be null.

  /// Adds the dialect's own edits to those of `patch_parameters`.
  void (*patch_request)(const Request& request, const RequestEncodeOptions& target, bool is_fallback,
                        json::Patch& patch) = nullptr;
  /// Adds the dialect's own edits to those of `filter_signatures`. `is_own` matches the parts that `provider`
  /// signed.
  void (*patch_signatures)(const Message& message, const ProviderSpec& provider, bool is_requested_provider,
                           const PartPredicate& is_own, json::Patch& patch) = nullptr;
  /// Returns the id of the stored reply that `request` continues, if that is its only stored input.
  json::Value (*find_continued_reply)(json::Value request) = nullptr;
  /// Whether the client acts only on stream events, and not on SSE comments or an overflow's HTTP status.
  bool (*requires_stream_events)(Headers request_headers) = nullptr;

  /// The key under which `model` takes max output tokens.
  std::string_view get_max_tokens_key(const ModelSpec& model) const {
    return model.max_tokens_field && max_tokens_keys.size() > 1 ? name(*model.max_tokens_field)
                                                                : max_tokens_keys.back();
  }
};

const DialectCodec& get_codec(Dialect dialect);
inline const DialectCodec& get_codec(const ModelSpec& model) {
  return get_codec(model.provider->dialect);
}

/// Returns the path of a call to `model`, after the provider's base URL; nullopt if it cannot serve `kind`.
std::optional<std::string> make_call_path(const ModelSpec& model, CallKind kind, bool streamed);

}  // namespace tsugi::dialect
