#include "dialect/response_transform.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "dialect/codec.hpp"
#include "dialect/request_encode_options.hpp"
#include "dialect/signature.hpp"
#include "json/patch.hpp"
#include "json/writer.hpp"

namespace tsugi::dialect {
namespace {

void tag_signatures(json::Value value, std::string_view tag, json::Patch& patch) {
  const json::Value type = value["type"];
  json::Value signature = value["thought_signature"];
  if (type == "thinking" || type == "signature_delta") {
    signature = value["signature"];
  } else if (type == "redacted_thinking") {
    signature = value["data"];
  } else if (type == "reasoning") {
    signature = value["encrypted_content"];
    // Tag unsigned items too: their ids are invalid at other providers.
    if (signature.get_escaped().empty()) {
      patch.set(value, "encrypted_content", json::quote(tag));
    }
  }
  if (!signature.get_escaped().empty()) {
    patch.replace(signature.get_escaped().bytes.substr(0, 0), std::string(tag));
  }
  for (const json::Value child : value) {
    // Tool inputs and schemas are user-defined JSON.
    if (!child.empty() && !child.has_key("input") && !child.has_key("tools")) {
      tag_signatures(child, tag, patch);
    }
  }
}

}  // namespace

std::string patch_model_and_signatures(json::Value response, const ResponseTransform& transform) {
  json::Patch patch(response.get_raw());
  for (const json::Value parent : {response, response["message"], response["response"]}) {
    if (const json::Value model = parent["model"]; model.is_string() && !transform.model.empty()) {
      patch.replace(model.get_escaped().bytes, std::string(transform.model.bytes));
    }
  }
  if (!transform.tag.empty()) {
    tag_signatures(response, transform.tag, patch);
  }
  return patch.str();
}

std::string make_reply_id(Dialect dialect, std::string_view id_suffix) {
  return std::string(get_codec(dialect).reply_id_prefix).append(id_suffix);
}

Reply transform_metadata(const Reply& reply, const ResponseTransform& transform) {
  Reply metadata{.id = reply.id,
                 .model = transform.model.empty() ? reply.model : std::string(transform.model.bytes),
                 .created = reply.created,
                 .stop = reply.stop,
                 .stop_sequence = reply.stop_sequence,
                 .usage = reply.usage};
  if (!transform.is_translation()) {
    metadata.envelope = reply.envelope;
    return metadata;
  }
  metadata.id = make_reply_id(transform.to, transform.id_suffix);
  metadata.created = transform.created;
  if (reply.stop == StopReason::complete && reply.has_block(BlockKind::tool_call)) {
    metadata.stop = StopReason::tool_calls;
  } else if (reply.stop == StopReason::complete && reply.has_block(BlockKind::refusal) &&
             get_codec(transform.to).reports_refusal_as_stop) {
    metadata.stop = StopReason::refusal;
  }
  return metadata;
}

bool is_forwarded(const Block& block, const ResponseTransform& transform) {
  if (block.kind == BlockKind::native) {
    return !transform.is_translation();
  }
  return block.kind != BlockKind::thinking || !transform.hides_thinking;
}

std::vector<Block> apply_transform(Block block, std::size_t index, const ResponseTransform& transform) {
  std::vector<Block> blocks;
  if (!is_forwarded(block, transform)) {
    return blocks;
  }
  if (!transform.is_translation()) {
    if (block.kind == BlockKind::thinking && !block.native.empty()) {
      block.native = patch_model_and_signatures(json::Document(block.native).get_root(), transform);
    }
    if (transform.regenerates_item_ids && block.kind != BlockKind::native && !block.freeform) {
      block.native = block.item_id = {};
      block.part = 0;
    }
    block.signature.insert(0, block.signature.empty() ? "" : transform.tag);
    blocks.push_back(std::move(block));
    return blocks;
  }
  if (block.kind == BlockKind::thinking) {
    block.signature.insert(
        0, transform.tag + std::string(std::exchange(block.name, {}).empty() ? "" : redacted_marker));
  } else if (block.kind == BlockKind::tool_call) {
    if (!block.signature.empty()) {
      // Only Chat can sign a call, so an empty reasoning block stores the signature.
      blocks.push_back(
          {.kind = BlockKind::thinking, .signature = transform.tag + std::exchange(block.signature, {})});
    }
    block.call_id = block.call_id.empty() ? fmt::format("call_{}_{}", transform.id_suffix, index)
                                          : make_portable_call_id({block.call_id});
    const auto tool = std::ranges::find(transform.tools, block.name,
                                        [](const Tool& candidate) { return candidate.name.bytes; });
    block.scope = tool == transform.tools.end() ? "" : tool->scope.bytes;
    block.text = block.text.empty() ? "{}" : block.text;
  }
  block.native = block.item_id = block.phase = {};
  block.part = 0;
  blocks.push_back(std::move(block));
  return blocks;
}

Reply apply_transform(const Reply& reply, const ResponseTransform& transform) {
  Reply result = transform_metadata(reply, transform);
  for (std::size_t index = 0; index < reply.blocks.size(); ++index) {
    const Block& block = reply.blocks[index];
    if (block.kind != BlockKind::text || !block.text.empty()) {
      std::ranges::move(apply_transform(block, index, transform), std::back_inserter(result.blocks));
    }
  }
  return result;
}

}  // namespace tsugi::dialect
