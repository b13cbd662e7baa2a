#include <algorithm>

#include "core/text.hpp"
#include "dialect/chat/chat.hpp"
#include "dialect/responses/responses.hpp"

namespace tsugi::dialect::responses {
namespace {

constexpr auto max_tokens_names = make_names("max_output_tokens");

json::Value find_continued_reply(json::Value request) {
  const bool has_other_input = request["conversation"] || request["prompt"] ||
                               std::ranges::any_of(request["input"], references_stored_state);
  return has_other_input ? json::Value{} : request["previous_response_id"];
}

/// Codex times out on a stream of only SSE comments, and compacts only on an overflow error inside a stream.
bool is_codex(Headers headers) {
  return to_lower(find_header(headers, "originator")).starts_with("codex") ||
         to_lower(find_header(headers, "user-agent")).starts_with("codex");
}

}  // namespace

constinit const DialectCodec dialect_codec{
    .dialect = Dialect::responses,
    .paths = {.generation = "/responses",
              .token_count = "/responses/input_tokens",
              .embedding = "/embeddings",
              .compaction = "/responses/compact"},
    .history_key = "input",
    .system_key = "instructions",
    .max_tokens_keys = max_tokens_names,
    .history_depth = 3,
    .text_part_type = "input_text",
    .reply_id_prefix = "resp_",
    .reasoning_binding = ReasoningBinding::next_item,
    .allows_text_history = true,
    .stores_replies = true,
    .may_misreport_truncation = true,
    .read_features = read_features,
    .read_request = read_request,
    .find_unsupported_feature = find_unsupported_feature,
    .write_request = write_request,
    .read_reply = read_reply,
    .read_event = read_event,
    .write_reply = write_reply,
    .make_stream_writer = make_stream_writer,
    .write_error = chat::write_error,
    .find_continued_reply = find_continued_reply,
    .requires_stream_events = is_codex,
};

}  // namespace tsugi::dialect::responses
