#include <algorithm>

#include "dialect/chat/chat.hpp"
#include "dialect/openai_usage.hpp"
#include "dialect/pricing_mode.hpp"

namespace tsugi::dialect::chat {
namespace {

/// Position of the single block that represents all audio and images of a reply.
constexpr int media_position = -1;

/// Chat has no block events: a block ends where text of another kind starts.
Block& start_block(Reply& reply, BlockKind kind) {
  if (!reply.blocks.empty()) {
    reply.blocks.back().complete = true;
  }
  return reply.add_block({.kind = kind});
}

bool add_text(Reply& reply, BlockKind kind, json::Escaped text) {
  if (text.empty()) {
    return false;
  }
  const bool continues = !reply.blocks.empty() && reply.blocks.back().kind == kind;
  Block& block = continues ? reply.blocks.back() : start_block(reply, kind);
  block.text += text.bytes;
  record_append(reply, block, true);
  return true;
}

bool add_content(Reply& reply, json::Value content, BlockKind kind) {
  bool has_output = add_text(reply, kind, content.get_escaped());
  // Mistral's reasoning models send parts in place of a string.
  for (const json::Value part : content) {
    has_output |= add_text(reply, kind, part["text"].get_escaped());
    has_output |= add_content(reply, part["thinking"], BlockKind::thinking);
  }
  return has_output;
}

void add_call(Reply& reply, BlockIndex& block_index, json::Value call, json::Value function) {
  const auto index = static_cast<int>(call["index"].get_integer().value_or(0));
  const std::string_view id = call["id"].get_escaped().bytes;
  Block* existing = block_index.find_tool_call(reply, index);
  // Gemini gives every call the same index, so a new id also starts a new call.
  const bool continues = existing != nullptr && (id.empty() || id == existing->call_id) &&
                         (call["index"] || function["name"].get_escaped().empty());
  Block& block = continues ? *existing : start_block(reply, BlockKind::tool_call);
  block.position = index;
  if (!id.empty()) {
    block.call_id = id;
  }
  if (const json::Value custom = call["custom"]) {
    block.freeform = true;
    function = custom;
  }
  if (const json::Escaped name = function["name"].get_escaped(); !name.empty()) {
    block.name = name.bytes;
  }
  const json::Value arguments = function[block.freeform ? "input" : "arguments"];
  block.text += arguments.is_object() ? json::escape(arguments.get_raw()) : arguments.get_escaped().bytes;
  record_append(reply, block, arguments.is_object() || !arguments.get_escaped().empty());
  block.signature += call["extra_content"]["google"]["thought_signature"].get_escaped().bytes;
}

EventKind add_message(Reply& reply, BlockIndex& block_index, json::Value message) {
  const json::Value reasoning = message["reasoning_content"];
  bool has_output =
      add_text(reply, BlockKind::thinking, (reasoning ? reasoning : message["reasoning"]).get_escaped());
  has_output |= add_content(reply, message["content"], BlockKind::text);
  has_output |= add_text(reply, BlockKind::refusal, message["refusal"].get_escaped());
  if (message["audio"] || !message["images"].empty()) {
    if (block_index.find_by_position(reply, media_position) == nullptr) {
      start_block(reply, BlockKind::native).position = media_position;
    }
    ++reply.progress_count;
    has_output = true;
  }
  // OpenRouter streams encrypted reasoning only here.
  reply.progress_count += has_output || message["reasoning_details"].empty() ? 0 : 1;
  const json::Value calls = message["tool_calls"];
  for (const json::Value call : calls) {
    add_call(reply, block_index, call, call["function"]);
  }
  const json::Value function = message["function_call"];
  if (function) {
    add_call(reply, block_index, {}, function);
  }
  if (function || !calls.empty()) {
    return EventKind::tool_input;
  }
  return has_output ? EventKind::output : EventKind::structure;
}

void record_stop_reason(Reply& reply, StopReason reason) {
  // With several choices, the reply takes the most severe stop reason.
  reply.stop = std::max(reply.stop.value_or(reason), reason);
}

EventKind add_choice(Reply& reply, BlockIndex& block_index, json::Value choice,
                     std::string_view message_key) {
  const std::int64_t index = choice["index"].get_integer().value_or(0);
  Reply other_choice;
  BlockIndex other_index;
  const EventKind kind = index == 0 ? add_message(reply, block_index, choice[message_key])
                                    : add_message(other_choice, other_index, choice[message_key]);
  reply.progress_count += other_choice.progress_count;
  const std::uint64_t bit = std::uint64_t{1} << (static_cast<std::uint64_t>(index) % 64);
  const std::string_view finish_reason = choice["finish_reason"].get_escaped().bytes;
  if (choice["error"] || finish_reason == "error") {
    return EventKind::error;
  }
  if (!finish_reason.empty() && finish_reason != "null") {
    reply.open_choices &= ~bit;
    // OpenRouter may report `stop` with the actual reason in `native_finish_reason`.
    record_stop_reason(reply, std::max(read_stop_reason(finish_reason),
                                       read_stop_reason(choice["native_finish_reason"].get_escaped().bytes)));
  } else if (kind != EventKind::structure) {
    reply.open_choices |= bit;
  }
  return kind;
}

/// Groq puts a stream's usage under `x_groq`, and Moonshot puts each choice's in that choice.
void read_vendor_usage(json::Value body, Reply& reply) {
  if (const json::Value usage = body["usage"] ? body["usage"] : body["x_groq"]["usage"]) {
    read_usage(chat_usage, usage, reply);
    return;
  }
  for (const json::Value choice : body["choices"]) {
    if (const json::Value usage = choice["usage"];
        usage && (choice["finish_reason"] || reply.open_choices == 0)) {
      const Tokens previous_output = reply.usage ? reply.usage->output : Tokens{};
      const bool is_other_choice = reply.usage_choice && reply.usage_choice != choice["index"].get_integer();
      read_usage(chat_usage, usage, reply);
      reply.usage_choice = choice["index"].get_integer();
      if (reply.usage && is_other_choice) {
        reply.usage->output += previous_output;
      }
    }
  }
}

EventKind read_choices(json::Value body, Reply& reply, BlockIndex& block_index,
                       std::string_view message_key) {
  if (reply.id.empty()) {
    reply.id = body["id"].get_escaped().bytes;
    reply.model = body["model"].get_escaped().bytes;
    reply.created = body["created"].get_integer().value_or(0);
    reply.billing.mode = read_pricing_mode(body, true);
  }
  const bool has_usage = static_cast<bool>(body["usage"]);
  const json::Value choices = body["choices"];
  EventKind kind = choices.empty() && has_usage ? EventKind::usage : EventKind::structure;
  for (const json::Value choice : choices) {
    kind = std::max(kind, add_choice(reply, block_index, choice, message_key));
  }
  if (has_usage || reply.stop || choices.empty()) {
    reply.billing.mode = read_pricing_mode(body, true).merge_defaults(reply.billing.mode);
    read_vendor_usage(body, reply);
  }
  return kind;
}

}  // namespace

void read_reply(json::Value body, Reply& reply) {
  BlockIndex block_index;
  if (read_choices(body, reply, block_index, "message") == EventKind::error) {
    reply.error = body.get_raw();
  } else if (!reply.blocks.empty()) {
    // A non-streaming body that parses is complete, even without a `finish_reason`.
    record_stop_reason(reply, StopReason::complete);
  }
  reply.open_choices = 0;
}

EventKind read_event(json::Value event, Reply& reply, BlockIndex& block_index) {
  return read_choices(event, reply, block_index, "delta");
}

}  // namespace tsugi::dialect::chat
