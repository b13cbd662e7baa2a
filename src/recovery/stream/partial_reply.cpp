#include "recovery/stream/partial_reply.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "core/text.hpp"

namespace tsugi::recovery {
namespace {

using dialect::Block;
using dialect::BlockKind;
using dialect::Role;

bool is_tool_call(const Block& block) {
  return block.kind == BlockKind::tool_call;
}

/// Whether another attempt's output may follow `reasoning` in the client's history.
bool is_self_contained(const Block& reasoning, const dialect::DialectCodec& client) {
  using enum dialect::ReasoningBinding;
  return client.reasoning_binding == not_signed ||
         (client.reasoning_binding == preceding_history && !reasoning.signature.empty());
}

}  // namespace

std::optional<std::string_view> find_resume_error(const dialect::Request& request,
                                                  const dialect::Reply& partial) {
  if (request.get_features().provider_state) {
    return "the request depends on provider-side state";
  }
  const json::Value root = request.get_shallow_root();
  if (root["n"].get_integer() > 1 || root["logprobs"].is_true() || root["functions"] ||
      partial.has_block(BlockKind::native) || partial.has_block(BlockKind::refusal)) {
    return "a reply with non-text content cannot be continued";
  }
  if (request.get_features().structured_output && partial.has_text()) {
    return "structured output cannot be continued";
  }
  const bool ends_in_reasoning = !partial.blocks.empty() && partial.blocks.back().kind == BlockKind::thinking;
  if (ends_in_reasoning && !is_self_contained(partial.blocks.back(), request.get_codec())) {
    return "thinking cannot be continued";
  }
  return std::nullopt;
}

std::size_t count_incomplete_char_bytes(std::string_view escaped) {
  constexpr std::string_view replacement = "\xEF\xBF\xBD";
  constexpr std::size_t escape_size = 6;
  if (escaped.ends_with(replacement)) {
    return replacement.size();
  }
  if (escaped.size() < escape_size || escaped[escaped.size() - escape_size] != '\\') {
    return 0;
  }
  const std::string last = to_lower(escaped.substr(escaped.size() - escape_size));
  const bool high_surrogate = last >= "\\ud800" && last <= "\\udbff";
  if (!high_surrogate && last != "\\ufffd") {
    return 0;
  }
  const std::string_view prefix = escaped.substr(0, escaped.size() - escape_size);
  const bool is_escape = (prefix.size() - (prefix.find_last_not_of('\\') + 1)) % 2 == 0;
  return is_escape ? escape_size : 0;
}

dialect::Reply make_partial_reply(dialect::Reply reply) {
  std::vector<Block>& blocks = reply.blocks;
  blocks.erase(std::ranges::find_if(blocks, is_tool_call), blocks.end());
  while (!blocks.empty() && blocks.back().text.empty() && blocks.back().kind != BlockKind::native) {
    blocks.pop_back();
  }
  if (!blocks.empty()) {
    blocks.back().text.resize(blocks.back().text.size() - count_incomplete_char_bytes(blocks.back().text));
  }
  return reply;
}

std::optional<ResumeMethod> select_resume_method(const dialect::Request& request,
                                                 const dialect::Reply& partial, const ModelSpec& model) {
  const std::string text = partial.get_text();
  if (trim(text).empty()) {
    return std::nullopt;
  }
  const dialect::Conversation& conversation = request.get_conversation();
  const bool prefilled_by_caller =
      !conversation.messages.empty() && conversation.messages.back().role == Role::assistant;
  const bool flags_missing = model.provider->prefill_flags && !dialect::get_codec(model).has_chat_extensions;
  const bool supports_prefill = model.prefill && !flags_missing &&
                                conversation.options.effort <= Effort::none &&
                                !conversation.options.requires_tool_call() && !prefilled_by_caller;
  return select_method_for_text(text, supports_prefill);
}

std::string build_continuation_body(const dialect::Request& request, const dialect::Reply& partial,
                                    ResumeMethod method) {
  const std::string text = partial.get_text();
  // Anthropic rejects a prefill that ends in whitespace.
  std::string messages =
      make_text_message(Role::assistant, method == ResumeMethod::prefill ? trim_end(text) : text);
  if (method == ResumeMethod::prompt) {
    const std::string_view quoted{find_unique_suffix(text).begin(), std::string_view{text}.end()};
    messages +=
        ',' +
        make_text_message(
            Role::user,
            fmt::format("Your reply was cut off. These were its last words:\n<last_words>{}</last_words>\n"
                        "Start by repeating exactly those words, with no tags, quotes or preamble. "
                        "Then go on from there, and make any tool calls that were still to come.",
                        quoted));
  }
  const json::Value history = request.get_shallow_root()[request.get_codec().history_key];
  json::Patch patch(request.get_body());
  if (history.is_array()) {
    patch.append(history, std::move(messages));
  } else {
    patch.set(request.get_shallow_root(), request.get_codec().history_key,
              '[' + make_text_message(Role::user, history.get_string()) + ',' + messages + ']');
  }
  return patch.str();
}

void mark_truncated(dialect::Reply& reply) {
  using dialect::StopReason;
  const bool reports_truncation =
      reply.stop == StopReason::max_tokens || reply.stop == StopReason::context_window_exceeded;
  const auto first_truncated = std::ranges::find_if(reply.blocks, [&](const Block& block) {
    // Messages closes a truncated call's input, so the last call may be incomplete even if it parses.
    return is_tool_call(block) &&
           ((reports_truncation && &block == &reply.blocks.back()) || dialect::is_truncated_call(block));
  });
  reply.stop_corrected |= !reports_truncation || first_truncated != reply.blocks.end();
  reply.blocks.erase(first_truncated, reply.blocks.end());
  reply.stop = reports_truncation ? reply.stop : StopReason::max_tokens;
}

}  // namespace tsugi::recovery
