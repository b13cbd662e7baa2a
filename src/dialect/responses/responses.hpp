#pragma once

#include <array>

#include "dialect/codec.hpp"
#include "dialect/stop_reason_names.hpp"

/// OpenAI Responses. See `DialectCodec` for each function's contract.
namespace tsugi::dialect::responses {

/// Values of `incomplete_details.reason`.
inline constexpr auto incomplete_reason_names = std::to_array<StopReasonName>({
    {"max_output_tokens", StopReason::max_tokens},
    {"content_filter", StopReason::refusal},
});

/// Whether `block` is a part of a `message` item.
inline bool is_message(const Block& block) {
  return block.kind == BlockKind::text || block.kind == BlockKind::refusal;
}

/// Whether providers are known to store items of this type and look them up by id.
bool is_stored_item_type(json::Value item);

/// Whether `item` is only a reference to an item stored by the provider.
bool needs_lookup(json::Value item);
/// Whether `item` depends on any state stored by the provider.
bool references_stored_state(json::Value item);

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

}  // namespace tsugi::dialect::responses
