#pragma once

#include <array>

#include "dialect/codec.hpp"
#include "dialect/stop_reason_names.hpp"

/// Anthropic Messages. See `DialectCodec` for each function's contract.
namespace tsugi::dialect::messages {

inline constexpr std::string_view terminator = "event: message_stop\ndata: {\"type\":\"message_stop\"}\n\n";

inline constexpr auto stop_reason_names = std::to_array<StopReasonName>({
    {"end_turn", StopReason::complete},
    {"stop_sequence", StopReason::stop_sequence},
    {"tool_use", StopReason::tool_calls},
    {"max_tokens", StopReason::max_tokens},
    {"model_context_window_exceeded", StopReason::context_window_exceeded},
    {"refusal", StopReason::refusal},
    {"pause_turn", StopReason::paused},
});

/// Wire names, indexed by `ToolChoice`.
inline constexpr auto tool_choice_names = make_names("", "auto", "none", "any", "tool");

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

}  // namespace tsugi::dialect::messages
