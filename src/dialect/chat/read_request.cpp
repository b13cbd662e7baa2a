#include "dialect/chat/chat.hpp"
#include "dialect/openai_options.hpp"

namespace tsugi::dialect::chat {
namespace {

Part read_part(json::Value part) {
  const json::Value type = part["type"];
  if (type == "text" || type == "refusal") {
    return {.text = part[type.get_escaped().bytes].get_escaped()};
  }
  if (type == "image_url") {
    const json::Value image = part["image_url"];
    return {.kind = PartKind::image,
            .media = parse_media_url((image.is_object() ? image["url"] : image).get_escaped())};
  }
  if (type == "file") {
    const json::Value file = part["file"];
    Part document{.kind = PartKind::document, .name = file["filename"].get_escaped()};
    document.media = parse_media_url(file["file_data"].get_escaped());
    document.media.file_id = file["file_id"].get_escaped();
    return document;
  }
  return {.kind = PartKind::native, .name = type.get_escaped()};
}

Part read_call(json::Value call, json::Value function) {
  return {.kind = PartKind::tool_call,
          .source = call,
          .call_id = call["id"].get_escaped(),
          .name = function["name"].get_escaped(),
          .arguments = function["arguments"] ? function["arguments"] : function["input"],
          .signature = call["extra_content"]["google"]["thought_signature"]};
}

Message read_message(json::Value source) {
  Message message{.role = read_role(source["role"]), .source = source};
  std::vector<Part> content = read_parts(source["content"], read_part);
  if (source["role"] == "tool" || source["role"] == "function") {
    message.parts.push_back({.kind = PartKind::tool_result,
                             .source = source,
                             .call_id = source["tool_call_id"].get_escaped(),
                             .content = std::move(content)});
    return message;
  }
  message.parts = std::move(content);
  for (const json::Value call : source["tool_calls"]) {
    message.parts.push_back(read_call(call, call["function"] ? call["function"] : call["custom"]));
  }
  if (const json::Value function = source["function_call"]) {
    message.parts.push_back(read_call(function, function));
  }
  return message;
}

}  // namespace

RequestFeatures read_features(json::Value request) {
  static constexpr auto client_tool_types = make_names("function", "custom");
  static constexpr auto read_only_types = make_names(
      "web_search", "browser_search", "google_search", "retrieval", "image_generation", "builtin_function",
      "deepseek_", "openrouter:web_", "openrouter:advisor", "openrouter:datetime");
  RequestFeatures features{.hosted_tools = request["web_search_options"] || request["search_parameters"] ||
                                           !request["plugins"].empty(),
                           .structured_output = is_json_format(request["response_format"])};
  for (const json::Value tool : request["tools"]) {
    features.add_tool(tool["type"].get_string(), client_tool_types, read_only_types);
  }
  return features;
}

Conversation read_request(json::Value request) {
  Conversation conversation;
  conversation.messages.reserve(request["messages"].size());
  for (const json::Value message : request["messages"]) {
    conversation.messages.push_back(read_message(message));
    if (message["function_call"] || message["audio"] || message["tool_calls"].at(0)["custom"]) {
      conversation.mark_untranslatable("a Chat-only tool call or audio format");
    }
  }
  read_openai_options(request, request["response_format"], request["reasoning_effort"], conversation);
  const json::Value stop = request["stop"];
  conversation.options.stop_sequences =
      stop.is_string() ? std::vector{stop} : std::vector(stop.begin(), stop.end());
  for (const std::string_view key : {"functions", "logit_bias", "audio", "web_search_options"}) {
    if (request[key] && !(key == "logit_bias" && request[key].empty())) {
      conversation.mark_untranslatable("the field", {key});
    }
  }
  if (request["n"].get_integer() > 1) {
    conversation.mark_untranslatable("several choices");
  }
  return conversation;
}

}  // namespace tsugi::dialect::chat
