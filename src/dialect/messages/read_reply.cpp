#include <algorithm>

#include "dialect/messages/messages.hpp"
#include "dialect/pricing_mode.hpp"

namespace tsugi::dialect::messages {
namespace {

/// Counts are cumulative. An event omits unknown counts or sets them to 0.
void overwrite_usage(Usage& usage, json::Value counts) {
  const auto read_count = [](json::Value value) { return value.get_tokens().value_or(Tokens{}); };
  const Tokens input = read_count(counts["input_tokens"]);
  const Tokens cache_read = read_count(counts["cache_read_input_tokens"]);
  const Tokens cache_write = read_count(counts["cache_creation_input_tokens"]);
  // A 0 is a real count if the input total does not decrease.
  const bool has_full_input = input + cache_read + cache_write >= usage.get_total_input();
  const auto select_count = [&](Tokens reported, Tokens previous) {
    return reported > Tokens{} || has_full_input ? reported : previous;
  };
  const Tokens total_cache_write = select_count(cache_write, usage.cache_write + usage.cache_write_1h);
  usage.input = select_count(input, usage.input);
  usage.cache_read = select_count(cache_read, usage.cache_read);
  usage.cache_write_1h = std::min(
      total_cache_write,
      std::max(read_count(counts["cache_creation"]["ephemeral_1h_input_tokens"]), usage.cache_write_1h));
  usage.cache_write = total_cache_write - usage.cache_write_1h;
  usage.output = std::max(read_count(counts["output_tokens"]), usage.output);
  usage.reasoning = std::max(read_count(counts["output_tokens_details"]["thinking_tokens"]), usage.reasoning);
}

void read_message_usage(json::Value counts, Reply& reply) {
  if (!counts) {
    return;
  }
  read_reported_charges(counts, reply.billing);
  reply.billing.mode = read_pricing_mode(counts, false).merge_defaults(reply.billing.mode);
  Usage usage = reply.usage.value_or(Usage{});
  overwrite_usage(usage, counts);
  // Provider-side compaction, advisors and fallbacks are billed, but reported only here.
  if (const json::Value iterations = counts["iterations"]; !iterations.empty()) {
    usage = {};
    reply.billing.iterations.clear();
    for (const json::Value source : iterations) {
      Iteration& iteration =
          reply.billing.iterations.emplace_back(Iteration{.model_id = source["model"].get_string()});
      overwrite_usage(iteration.usage, source);
      usage += iteration.usage;
      if (reply.billing.iterations.size() == max_blocks) {
        break;
      }
    }
  }
  reply.usage = usage;
}

void read_stop_fields(json::Value parent, Reply& reply) {
  if (const json::Value reason = parent["stop_reason"]) {
    reply.stop = read_stop_reason(reason.get_escaped().bytes);
    reply.stop_sequence = parent["stop_sequence"].get_escaped().bytes;
  }
}

void read_metadata(json::Value message, Reply& reply) {
  reply.id = message["id"].get_escaped().bytes;
  reply.model = message["model"].get_escaped().bytes;
  read_message_usage(message["usage"], reply);
}

Block read_block(json::Value source, int position) {
  const json::Value type = source["type"];
  Block block{.position = position};
  if (type == "text") {
    block.text = source["text"].get_escaped().bytes;
  } else if (type == "thinking") {
    block.kind = BlockKind::thinking;
    block.text = source["thinking"].get_escaped().bytes;
    block.signature = source["signature"].get_escaped().bytes;
  } else if (type == "redacted_thinking") {
    block.kind = BlockKind::thinking;
    block.name = type.get_escaped().bytes;
    block.signature = source["data"].get_escaped().bytes;
  } else if (type == "tool_use") {
    block.kind = BlockKind::tool_call;
    block.call_id = source["id"].get_escaped().bytes;
    block.name = source["name"].get_escaped().bytes;
    block.text = source["input"].empty() ? "" : json::escape(source["input"].get_raw());
  } else {
    block.kind = BlockKind::native;
    block.native = source.get_raw();
  }
  return block;
}

EventKind read_delta(json::Value delta, Block& block, Reply& reply) {
  const json::Value type = delta["type"];
  json::Escaped text;
  if (type == "text_delta") {
    text = delta["text"].get_escaped();
  } else if (type == "input_json_delta") {
    text = delta["partial_json"].get_escaped();
  } else if (type == "thinking_delta") {
    text = delta["thinking"].get_escaped();
  } else if (type == "signature_delta") {
    block.signature = delta["signature"].get_escaped().bytes;
  }
  if (block.kind == BlockKind::text && type != "text_delta" && !text.empty()) {
    // Never append other deltas to a text block. Reasoning can be dropped; tool input cannot.
    return type == "thinking_delta" ? EventKind::output : EventKind::malformed;
  }
  block.text += text.bytes;
  const bool is_progress = type == "signature_delta" || type == "citations_delta" ||
                           type == "compaction_delta" || delta["estimated_tokens"].get_integer() > 0;
  reply.progress_count += is_progress ? 1 : 0;
  return record_append(reply, block, !text.empty());
}

}  // namespace

void read_reply(json::Value body, Reply& reply) {
  read_metadata(body, reply);
  for (const json::Value source : body["content"]) {
    reply.add_block(read_block(source, static_cast<int>(reply.blocks.size()))).complete = true;
  }
  read_stop_fields(body, reply);
  if (!reply.stop && !reply.blocks.empty()) {
    reply.stop = StopReason::complete;
  }
}

EventKind read_event(json::Value event, Reply& reply, BlockIndex& block_index) {
  const json::Value type = event["type"];
  const auto index = static_cast<int>(event["index"].get_integer().value_or(0));
  if (type == "content_block_delta" || type == "content_block_stop") {
    Block* block = block_index.find_by_position(reply, index);
    if (block == nullptr ||
        (!event["delta"]["text"].get_escaped().empty() && has_later_output(*block, reply))) {
      return EventKind::malformed;
    }
    reply.progress_count += type == "content_block_stop" && !block->complete ? 1 : 0;
    block->complete = type == "content_block_stop";
    return read_delta(event["delta"], *block, reply);
  }
  if (type == "content_block_start") {
    if (!event["content_block"].is_object()) {
      return EventKind::malformed;
    }
    const Block& block = reply.add_block(read_block(event["content_block"], index));
    return record_append(reply, block, !block.text.empty());
  }
  if (type == "message_start") {
    read_metadata(event["message"], reply);
  } else if (type == "message_delta") {
    read_stop_fields(event["delta"], reply);
    read_message_usage(event["usage"], reply);
  } else if (type == "message_stop") {
    reply.ended = true;
  }
  return type == "ping" ? EventKind::keep_alive : EventKind::structure;
}

}  // namespace tsugi::dialect::messages
