#include <algorithm>
#include <span>
#include <utility>

#include "core/text.hpp"
#include "dialect/openai_usage.hpp"
#include "dialect/pricing_mode.hpp"
#include "dialect/responses/responses.hpp"

namespace tsugi::dialect::responses {
namespace {

/// Client-executed call types other than functions.
constexpr auto freeform_call_types =
    make_names("custom_tool_call", "local_shell_call", "apply_patch_call", "computer_call");
constexpr std::string_view paragraph_break = "\\n\\n";

/// Returns the first block of `item`, without its text.
Block make_item_block(json::Value item, int position) {
  const json::Value type = item["type"];
  Block block{.position = position, .item_id = std::string(item["id"].get_escaped().bytes)};
  if (type == "message") {
    block.phase = item["phase"].get_escaped().bytes;
    return block;
  }
  block.freeform = std::ranges::count(freeform_call_types, type.get_escaped().bytes) > 0;
  if (type == "function_call" || block.freeform) {
    block.kind = BlockKind::tool_call;
    block.call_id = item["call_id"].get_escaped().bytes;
    block.name = item["name"].get_escaped().bytes;
    block.scope = item["namespace"].get_escaped().bytes;
  } else {
    block.kind = type == "reasoning" ? BlockKind::thinking : BlockKind::native;
  }
  return block;
}

/// Returns the blocks of a completed `item`.
std::vector<Block> read_output_item(json::Value item, int position) {
  Block block = make_item_block(item, position);
  block.complete = true;
  std::vector<Block> blocks;
  if (block.kind == BlockKind::text) {
    for (const json::Value part : item["content"]) {
      const bool is_refusal = part["type"] == "refusal";
      block.kind = is_refusal ? BlockKind::refusal : BlockKind::text;
      block.text = part[is_refusal ? "refusal" : "text"].get_escaped().bytes;
      block.part = static_cast<int>(blocks.size());
      blocks.push_back(block);
      if (blocks.size() > max_blocks) {
        break;
      }
    }
    return blocks;
  }
  block.native = item.get_raw();
  if (block.kind == BlockKind::tool_call) {
    block.text = item[block.freeform ? "input" : "arguments"].get_escaped().bytes;
  } else if (block.kind == BlockKind::thinking) {
    block.signature = item["encrypted_content"].get_escaped().bytes;
    for (const json::Value part : item[item["summary"].empty() ? "content" : "summary"]) {
      block.text.append(block.text.empty() ? "" : paragraph_break).append(part["text"].get_escaped().bytes);
    }
  }
  blocks.push_back(std::move(block));
  return blocks;
}

void read_metadata(json::Value response, Reply& reply) {
  reply.id = response["id"].get_escaped().bytes;
  reply.model = response["model"].get_escaped().bytes;
  reply.created = response["created_at"].get_integer().value_or(0);
}

void count_hosted_tool(json::Value item, ToolUsage& tools) {
  const json::Value type = item["type"];
  // Opening a page, or searching within one, has no fee.
  tools.web_searches +=
      type == "web_search_call" && (!item["action"]["type"] || item["action"]["type"] == "search") ? 1 : 0;
  tools.file_searches += type == "file_search_call" ? 1 : 0;
  tools.code_sessions = type == "code_interpreter_call" ? 1 : tools.code_sessions;
}

void read_billing(json::Value response, Reply& reply) {
  ToolUsage& tools = reply.billing.tools;
  const json::Value tool_usage = response["tool_usage"];
  tools.web_searches =
      tool_usage["web_search"]["num_requests"].get_tokens().value_or(Tokens{tools.web_searches}).count();
  tools.image_input = tool_usage["image_gen"]["input_tokens"].get_tokens().value_or(Tokens{});
  tools.image_output = tool_usage["image_gen"]["output_tokens"].get_tokens().value_or(Tokens{});
  reply.billing.mode = read_pricing_mode(response, true).merge_defaults(reply.billing.mode);
  read_usage(responses_usage, response["usage"], reply);
}

void read_final_status(json::Value response, std::string_view status, Reply& reply) {
  read_billing(response, reply);
  if (status == "incomplete") {
    const StopReason reason = read_stop_reason(response["incomplete_details"]["reason"].get_escaped().bytes);
    reply.stop = reason == StopReason::complete ? StopReason::max_tokens : reason;
  } else if (status == "queued" || status == "in_progress") {
    reply.stop = StopReason::paused;
  } else if (status == "failed" || status == "cancelled") {
    reply.stop = StopReason::unusable;
  } else if (status == "completed" || !reply.blocks.empty()) {
    reply.stop = reply.has_block(BlockKind::tool_call) ? StopReason::tool_calls : StopReason::complete;
  }
}

void read_output(json::Value response, Reply& reply) {
  int position = 0;
  for (const json::Value item : response["output"]) {
    count_hosted_tool(item, reply.billing.tools);
    for (Block& block : read_output_item(item, position++)) {
      reply.add_block(std::move(block));
    }
  }
}

int get_next_position(const Reply& reply) {
  return reply.blocks.empty() ? 0 : reply.blocks.back().position + 1;
}

int get_output_position(json::Value event, const Reply& reply) {
  return static_cast<int>(event["output_index"].get_integer().value_or(get_next_position(reply)));
}

/// Finds an item's last block by `index`, else by `id`: not every server sends both.
Block* find_block(Reply& reply, BlockIndex& block_index, json::Value index, json::Value id) {
  const auto position = index.get_integer();
  return position ? block_index.find_by_position(reply, static_cast<int>(*position))
                  : block_index.find_by_item_id(reply, id.get_escaped().bytes);
}

/// Whether argument deltas were received without their item.
bool is_nameless_call(const Block& block) {
  return block.kind == BlockKind::tool_call && block.name.empty() && !block.freeform && !block.complete;
}

EventKind read_delta(json::Value event, std::string_view type, Reply& reply, BlockIndex& block_index) {
  const json::Escaped text = event["delta"].get_escaped();
  Block* block = find_block(reply, block_index, event["output_index"], event["item_id"]);
  // Non-text deltas without an announced item must not be appended to the reply's text.
  const bool is_unannounced =
      (block == nullptr || is_message(*block)) && type != "response.output_text.delta";
  const bool is_native = block != nullptr && block->kind == BlockKind::native;
  if (is_native || (is_unannounced && (contains(type, "reasoning") || contains(type, "audio")))) {
    reply.progress_count += text.empty() ? 0 : 1;
    return EventKind::output;
  }
  if (const bool is_call = is_unannounced && contains(type, "_call"); is_call || block == nullptr) {
    block = &reply.add_block(Block{.kind = is_call ? BlockKind::tool_call : BlockKind::text,
                                   .position = get_output_position(event, reply),
                                   .item_id = std::string(event["item_id"].get_escaped().bytes)});
  }
  if (block->kind == BlockKind::thinking) {
    const auto summary_index = static_cast<int>(event["summary_index"].get_integer().value_or(0));
    block->text += summary_index > std::exchange(block->part, summary_index) ? paragraph_break : "";
  } else if (block->kind != BlockKind::tool_call) {
    const BlockKind kind = type == "response.refusal.delta" ? BlockKind::refusal : BlockKind::text;
    if (const auto part = static_cast<int>(event["content_index"].get_integer().value_or(0));
        part > block->part || (kind != block->kind && !block->text.empty())) {
      block = &reply.add_block(
          Block{.position = block->position, .part = part, .item_id = block->item_id, .phase = block->phase});
    }
    block->kind = kind;
  }
  if (!text.empty() && has_later_output(*block, reply)) {
    return EventKind::malformed;
  }
  block->text += text.bytes;
  return record_append(reply, *block, !text.empty());
}

EventKind finish_item(json::Value event, Reply& reply, BlockIndex& block_index) {
  const json::Value item = event["item"];
  count_hosted_tool(item, reply.billing.tools);
  Block* block = find_block(reply, block_index, event["output_index"], item["id"]);
  Block item_block = make_item_block(item, get_next_position(reply));
  if (block == nullptr || item_block.kind != (is_message(*block) ? BlockKind::text : block->kind)) {
    block = &reply.add_block(std::move(item_block));
  }
  std::vector<Block> item_blocks = read_output_item(item, block->position);
  const auto part = static_cast<std::size_t>(is_message(*block) ? block->part : 0);
  block->complete = true;
  if (part >= item_blocks.size()) {
    return record_append(reply, *block, false);
  }
  if (!block->text.empty() && block->kind != BlockKind::tool_call) {
    // Keep text as it was streamed. For a tool call, the completed item takes precedence.
    item_blocks.back().kind = block->kind;
    item_blocks.back().text = std::move(block->text);
    *block = std::move(item_blocks.back());
    return record_append(reply, *block, false);
  }
  // No delta was received for this part or later ones.
  const std::span unstreamed = std::span{item_blocks}.subspan(part);
  const bool has_grown =
      std::ranges::any_of(unstreamed, [](const Block& element) { return !element.text.empty(); });
  *block = std::move(unstreamed.front());
  if (has_grown && has_later_output(*block, reply)) {
    block->text.clear();
    return EventKind::malformed;
  }
  const EventKind kind = record_append(reply, *block, has_grown);
  for (Block& later_part : unstreamed.subspan(1)) {
    const Block& new_block = reply.add_block(std::move(later_part));
    record_append(reply, new_block, !new_block.text.empty());
  }
  return kind;
}

}  // namespace

void read_reply(json::Value body, Reply& reply) {
  read_metadata(body, reply);
  read_output(body, reply);
  read_final_status(body, body["status"].get_escaped().bytes, reply);
  if (body["status"] != "completed") {
    reply.envelope = body.get_raw();
  }
}

EventKind read_event(json::Value event, Reply& reply, BlockIndex& block_index) {
  constexpr std::string_view prefix = "response.";
  const std::string_view type = event["type"].get_escaped().bytes;
  reply.next_sequence = event["sequence_number"].get_integer().value_or(reply.next_sequence) + 1;
  if (type.ends_with(".delta")) {
    return read_delta(event, type, reply, block_index);
  }
  // Any item event, such as a hosted tool's search, counts as progress.
  reply.progress_count += event["output_index"] ? 1 : 0;
  if (type.starts_with("response.output_item.") && !event["item"].is_object()) {
    return EventKind::malformed;
  }
  if (type == "response.output_item.added") {
    const Block& block = reply.add_block(make_item_block(event["item"], get_output_position(event, reply)));
    return record_append(reply, block, false);
  }
  if (type == "response.output_item.done") {
    return finish_item(event, reply, block_index);
  }
  const json::Value response = event["response"];
  if (type == "response.created") {
    read_metadata(response, reply);
    reply.envelope = response.get_raw();
  } else if (type == "response.completed" || type == "response.incomplete" || type == "response.failed" ||
             type == "response.done") {
    if (reply.blocks.empty()) {
      read_output(response, reply);
    }
    // If the event type and the response status disagree, use the more severe.
    std::string_view status = type == "response.done" ? "completed" : type.substr(prefix.size());
    if (status == "completed" && (response["status"] == "incomplete" || response["status"] == "failed")) {
      status = response["status"].get_escaped().bytes;
    }
    if (status == "completed" && std::ranges::any_of(reply.blocks, is_nameless_call)) {
      return EventKind::malformed;
    }
    read_final_status(response, status, reply);
    reply.ended = true;
    return status == "failed" ? EventKind::error : EventKind::structure;
  }
  return type == "keepalive" ? EventKind::keep_alive : EventKind::structure;
}

}  // namespace tsugi::dialect::responses
