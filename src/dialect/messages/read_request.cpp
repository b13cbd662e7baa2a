#include "dialect/messages/messages.hpp"
#include "dialect/messages/thinking.hpp"

namespace tsugi::dialect::messages {
namespace {

Media read_media(json::Value source) {
  return {.type = source["media_type"].get_escaped(),
          .base64 = source["data"].get_escaped(),
          .url = source["url"].get_escaped(),
          .file_id = source["file_id"].get_escaped()};
}

Part read_part(json::Value part) {
  const json::Value type = part["type"];
  if (type == "text") {
    return {.text = part["text"].get_escaped()};
  }
  if (type == "tool_reference") {
    // Other dialects receive all tool definitions up front, so the name is sufficient.
    return {.text = part["tool_name"].get_escaped()};
  }
  if (type == "tool_use") {
    return {.kind = PartKind::tool_call,
            .call_id = part["id"].get_escaped(),
            .name = part["name"].get_escaped(),
            .arguments = part["input"]};
  }
  if (type == "tool_result") {
    return {.kind = PartKind::tool_result,
            .call_id = part["tool_use_id"].get_escaped(),
            .content = read_parts(part["content"], read_part),
            .is_error = part["is_error"].is_true()};
  }
  if (type == "thinking") {
    return {
        .kind = PartKind::thinking, .text = part["thinking"].get_escaped(), .signature = part["signature"]};
  }
  if (type == "redacted_thinking") {
    return {.kind = PartKind::thinking, .name = type.get_escaped(), .signature = part["data"]};
  }
  if (type == "image") {
    return {.kind = PartKind::image, .media = read_media(part["source"])};
  }
  const json::Value source = part["source"];
  if (type == "document" && source["type"] == "text") {
    return {.text = source["data"].get_escaped()};
  }
  if (type == "document" && source["type"] != "content") {
    return {.kind = PartKind::document, .name = part["title"].get_escaped(), .media = read_media(source)};
  }
  return {.kind = PartKind::native, .name = type.get_escaped()};
}

void read_tools(json::Value request, Conversation& conversation) {
  conversation.tool_source = request["tools"];
  for (const json::Value tool : request["tools"]) {
    if (tool["type"] && tool["type"] != "custom") {
      conversation.mark_untranslatable("a tool of type", tool["type"].get_escaped());
    } else {
      conversation.options.tools.push_back({.name = tool["name"].get_escaped(),
                                            .description = tool["description"].get_escaped(),
                                            .parameters = tool["input_schema"],
                                            .strict = tool["strict"].is_true()});
    }
  }
  if (!request["mcp_servers"].empty()) {
    conversation.mark_untranslatable("MCP servers");
  }
}

void read_options(json::Value request, GenerationOptions& options) {
  const json::Value choice = request["tool_choice"];
  const auto* choice_name = std::ranges::find(tool_choice_names, choice["type"].get_escaped().bytes);
  options.tool_choice = static_cast<ToolChoice>(
      choice_name == tool_choice_names.end() ? 0 : choice_name - tool_choice_names.begin());
  options.chosen_tool = choice["name"].get_escaped();
  options.disable_parallel_calls = choice["disable_parallel_tool_use"].is_true();
  if (const json::Value format =
          request["output_format"] ? request["output_format"] : request["output_config"]["format"]) {
    options.format = {.schema = format["schema"], .strict = true};
  }
  options.effort = read_effort(request);
  options.temperature = request["temperature"];
  options.top_p = request["top_p"];
  options.stop_sequences.assign(request["stop_sequences"].begin(), request["stop_sequences"].end());
}

}  // namespace

RequestFeatures read_features(json::Value request) {
  static constexpr auto client_tool_types =
      make_names("custom", "bash_", "text_editor_", "computer_", "memory_");
  static constexpr auto read_only_types = make_names("web_search_", "web_fetch_", "tool_search_", "advisor_");
  RequestFeatures features{
      .provider_state = request["thread"] || request["container"],
      .hidden_input = static_cast<bool>(request["thread"]),
      .structured_output = request["output_format"] || request["output_config"]["format"]};
  features.hosted_tools = features.side_effects = !request["mcp_servers"].empty();
  for (const json::Value tool : request["tools"]) {
    features.add_tool(tool["type"].get_string(), client_tool_types, read_only_types);
  }
  return features;
}

Conversation read_request(json::Value request) {
  Conversation conversation{.system = read_parts(request["system"], read_part)};
  // Claude Code's billing header is metadata for Anthropic, not model input.
  std::erase_if(conversation.system,
                [](const Part& part) { return part.text.bytes.starts_with("x-anthropic-billing-header:"); });
  conversation.messages.reserve(request["messages"].size());
  for (const json::Value message : request["messages"]) {
    conversation.messages.push_back({.role = read_role(message["role"]),
                                     .source = message,
                                     .parts = read_parts(message["content"], read_part)});
  }
  read_tools(request, conversation);
  read_options(request, conversation.options);
  return conversation;
}

}  // namespace tsugi::dialect::messages
