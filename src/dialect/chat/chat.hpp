#pragma once

#include <array>

#include "dialect/codec.hpp"
#include "dialect/stop_reason_names.hpp"

/// OpenAI Chat Completions. See `DialectCodec` for each function's contract.
namespace tsugi::dialect::chat {

inline constexpr std::string_view terminator = "data: [DONE]\n\n";

inline constexpr auto stop_reason_names = std::to_array<StopReasonName>({
    {"stop", StopReason::complete},
    {"tool_calls", StopReason::tool_calls},
    {"length", StopReason::max_tokens},
    {"content_filter", StopReason::refusal},
});

extern const DialectCodec dialect_codec;

RequestFeatures read_features(json::Value request);
Conversation read_request(json::Value request);
std::string_view find_unsupported_feature(const Conversation& conversation);
void write_request(json::Writer& writer, const Conversation& conversation,
                   const RequestEncodeOptions& target);
void read_reply(json::Value body, Reply& reply);
EventKind read_event(json::Value event, Reply& reply, BlockIndex& block_index);
std::string write_reply(const Reply& reply);
std::unique_ptr<StreamWriter> make_stream_writer(std::string& out);
std::string write_error(const ApiError& error);

/// Returns OpenAI's error type for `status`. Also used by Responses.
std::string_view get_error_type(int status);

/// Flags that make vLLM continue a trailing assistant message.
inline constexpr auto prefill_flags = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"continue_final_message", "true"}, {"add_generation_prompt", "false"}});

/// Returns a tool call's `extra_content` with a Gemini `signature`.
std::string make_extra_content(json::Escaped signature);

}  // namespace tsugi::dialect::chat
