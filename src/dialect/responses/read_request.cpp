#include <algorithm>

#include "core/text.hpp"
#include "dialect/openai_options.hpp"
#include "dialect/responses/responses.hpp"

namespace tsugi::dialect::responses {
namespace {

Part read_part(json::Value part) {
  const json::Value type = part["type"];
  if (type == "input_text" || type == "output_text" || type == "text" || type == "refusal") {
    return {.text = part[type == "refusal" ? "refusal" : "text"].get_escaped()};
  }
  if (type != "input_image" && type != "input_file") {
    return {.kind = PartKind::native, .name = type.get_escaped()};
  }
  const bool is_image = type == "input_image";
  const json::Value location =
      is_image ? part["image_url"] : part[part["file_url"] ? "file_url" : "file_data"];
  Part media{.kind = is_image ? PartKind::image : PartKind::document,
             .name = part["filename"].get_escaped(),
             .media = parse_media_url(location.get_escaped())};
  media.media.file_id = part["file_id"].get_escaped();
  return media;
}

Message read_input_item(json::Value item, Conversation& conversation) {
  const std::string_view type = item["type"].get_escaped().bytes;
  if (item["role"] && (type.empty() || type == "message")) {
    return {.role = read_role(item["role"]), .source = item, .parts = read_parts(item["content"], read_part)};
  }
  Message message{.role = Role::assistant, .source = item};
  Part& part = message.parts.emplace_back(
      Part{.kind = PartKind::native, .source = item, .call_id = item["call_id"].get_escaped()});
  if (type == "reasoning") {
    part.kind = PartKind::thinking;
    part.text = item["summary"].at(0)["text"].get_escaped();
    part.signature = item["encrypted_content"];
  } else if (type.ends_with("_output") && item["call_id"]) {
    message.role = Role::user;
    part.kind = PartKind::tool_result;
    part.content = read_parts(item["output"], read_part);
  } else if (type.ends_with("_call") && item["call_id"]) {
    part.kind = PartKind::tool_call;
    part.name = item["name"] ? item["name"].get_escaped() : item["type"].get_escaped();
    part.arguments = item[item["arguments"] ? "arguments" : item["input"] ? "input" : "action"];
    if (type != "function_call") {
      conversation.mark_untranslatable("an item of type", {type});
    }
  } else {
    part.name = {type};
  }
  return message;
}

}  // namespace

bool is_stored_item_type(json::Value item) {
  constexpr auto stored_types = make_names("", "item_reference", "message", "reasoning", "compaction");
  const std::string type = item["type"].get_string();
  return std::ranges::count(stored_types, type) > 0 || type.starts_with("mcp_") || type.ends_with("_call") ||
         type.ends_with("_output");
}

bool needs_lookup(json::Value item) {
  const bool has_payload = item["content"] || item["call_id"] || item["action"] ||
                           !item["encrypted_content"].get_escaped().empty();
  if (!item["id"] || (has_payload && item["type"] != "item_reference")) {
    return false;
  }
  // An item of unknown type is self-contained, unless it has only `type` and `id`.
  return is_stored_item_type(item) || item.size() <= 2;
}

bool references_stored_state(json::Value item) {
  return needs_lookup(item) || item["approval_request_id"];
}

RequestFeatures read_features(json::Value request) {
  static constexpr auto client_tool_types =
      make_names("function", "custom", "namespace", "local_shell", "apply_patch", "computer");
  static constexpr auto read_only_types =
      make_names("web_search", "file_search", "tool_search", "image_generation");
  RequestFeatures features{
      .hidden_input = request["previous_response_id"] || request["conversation"] || request["prompt"],
      .background = request["background"].is_true(),
      .structured_output = is_json_format(request["text"]["format"])};
  const auto add_tools = [&](json::Value tools) {
    for (const json::Value tool : tools) {
      features.add_tool(tool["type"].get_string(), client_tool_types, read_only_types);
    }
  };
  add_tools(request["tools"]);
  for (const json::Value item : request["input"]) {
    features.hidden_input = features.hidden_input || references_stored_state(item);
    if (item["type"] == "additional_tools") {
      add_tools(json::Document(item["tools"].get_raw(), {.depth = 2}).get_root());
    }
  }
  features.provider_state = features.hidden_input || features.background;
  return features;
}

Conversation read_request(json::Value request) {
  Conversation conversation{.system = read_parts(request["instructions"], read_part)};
  const json::Value input = request["input"];
  if (input.is_string()) {
    conversation.messages.push_back({.source = input, .parts = read_parts(input, read_part)});
  }
  conversation.messages.reserve(input.size());
  for (const json::Value item : input) {
    conversation.messages.push_back(read_input_item(item, conversation));
  }
  read_openai_options(request, request["text"]["format"], request["reasoning"]["effort"], conversation);
  return conversation;
}

}  // namespace tsugi::dialect::responses
