#include <algorithm>

#include "core/text.hpp"
#include "dialect/messages/messages.hpp"
#include "dialect/messages/thinking.hpp"
#include "dialect/signature.hpp"

namespace tsugi::dialect::messages {
namespace {

/// `max_tokens` is required here, but optional in other dialects.
constexpr Tokens default_max_tokens_cap{32'000};
constexpr Tokens default_max_tokens{8'192};

bool has_bound(json::Value schema) {
  constexpr auto bounds = make_names("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum",
                                     "multipleOf", "minLength", "maxLength", "maxItems");
  return schema["$ref"] == "#" || std::ranges::any_of(bounds, [&](std::string_view key) {
           return schema[key].get_number().has_value();
         });
}

/// The API rejects text blocks that are empty or only whitespace.
bool is_blank(json::Escaped text) {
  constexpr std::size_t max_checked_length = 64;
  return text.bytes.size() <= max_checked_length && trim(json::unescape(text)).empty();
}

bool is_sent(const Part& part, const RequestEncodeOptions& target) {
  if (part.kind == PartKind::thinking) {
    return !strip_tag(part.signature, target.tag).value_or(json::Escaped{}).empty();
  }
  return part.kind != PartKind::text || !is_blank(part.text);
}

void write_input(json::Writer& writer, const Part& call) {
  const std::string arguments =
      call.arguments.is_object() ? std::string(call.arguments.get_raw()) : call.arguments.get_string();
  if (const json::Document document(arguments); document.get_root().is_object()) {
    writer.add_value(document.get_root());
  } else {
    // An earlier turn's call may have been malformed, and the input must be an object.
    writer.begin_object().add_member_if("arguments", call.arguments.get_escaped()).end_object();
  }
}

void write_part(json::Writer& writer, const Part& part, const RequestEncodeOptions& target) {
  if (!is_sent(part, target)) {
    return;
  }
  writer.begin_object();
  switch (part.kind) {
    case PartKind::image:
    case PartKind::document:
      writer.add_member("type", part.kind == PartKind::image ? "image" : "document").begin_object("source");
      writer.add_member("type", part.media.base64.empty() ? "url" : "base64")
          .add_member_if("url", part.media.url);
      writer.add_member_if("media_type", part.media.type)
          .add_member_if("data", part.media.base64)
          .end_object();
      break;
    case PartKind::thinking:
      if (const json::Escaped raw_signature = *strip_tag(part.signature, target.tag);
          raw_signature.bytes.starts_with(redacted_marker)) {
        writer.add_member("type", "redacted_thinking")
            .add_member("data", json::Escaped{raw_signature.bytes.substr(redacted_marker.size())});
      } else {
        writer.add_member("type", "thinking")
            .add_member("thinking", part.text)
            .add_member("signature", raw_signature);
      }
      break;
    case PartKind::tool_call:
      writer.add_member("type", "tool_use")
          .add_member("id", make_call_id(part.call_id, *target.model.provider));
      write_input(writer.add_member("name", part.name).add_key("input"), part);
      break;
    case PartKind::tool_result:
      writer.add_member("type", "tool_result")
          .add_member("tool_use_id", make_call_id(part.call_id, *target.model.provider));
      if (part.content.size() == 1 && part.content.front().kind == PartKind::text) {
        writer.add_member("content", part.content.front().text);
      } else {
        writer.begin_array("content");
        std::ranges::for_each(part.content, [&](const Part& child) { write_part(writer, child, target); });
        writer.end_array();
      }
      break;
    default:
      writer.add_member("type", "text").add_member("text", part.text);
  }
  writer.end_object();
}

/// Writes consecutive assistant, or non-assistant, messages as one message.
void write_turn(json::Writer& writer, std::span<const Message> turn, const RequestEncodeOptions& target) {
  const auto has_sent_part = [&](const Message& message) {
    return std::ranges::any_of(message.parts, [&](const Part& part) { return is_sent(part, target); });
  };
  if (std::ranges::none_of(turn, has_sent_part)) {
    return;
  }
  writer.begin_object().add_member("role", turn.front().role == Role::assistant ? "assistant" : "user");
  writer.begin_array("content");
  // Tool results must come first.
  for (const bool is_result_pass : {true, false}) {
    for (const Message& message : turn) {
      if (message.role == Role::system && !is_result_pass) {
        // Most models reject a system role here, and moving the text to `system` would change its meaning.
        write_joined_text(writer.begin_object().add_member("type", "text").add_key("text"), message.parts,
                          "[system] ");
        writer.end_object();
        continue;
      }
      for (const Part& part : message.parts) {
        if ((part.kind == PartKind::tool_result) == is_result_pass) {
          write_part(writer, part, target);
        }
      }
    }
  }
  writer.end_array().end_object();
}

void write_history(json::Writer& writer, const Conversation& conversation,
                   const RequestEncodeOptions& target) {
  std::vector<Part> system = conversation.system;
  std::span<const Message> remaining = conversation.messages;
  for (; !remaining.empty() && remaining.front().role == Role::system; remaining = remaining.subspan(1)) {
    system.insert(system.end(), remaining.front().parts.begin(), remaining.front().parts.end());
  }
  if (std::ranges::any_of(system, [&](const Part& part) { return is_sent(part, target); })) {
    write_joined_text(writer.add_key("system"), system);
  }
  writer.begin_array("messages");
  if (remaining.empty() || remaining.front().role == Role::assistant) {
    writer.begin_object()
        .add_member("role", "user")
        .add_member("content", "[start of the conversation]")
        .end_object();
  }
  while (!remaining.empty()) {
    const bool is_assistant = remaining.front().role == Role::assistant;
    const auto end = std::ranges::find_if(
        remaining, [&](const Message& next) { return (next.role == Role::assistant) != is_assistant; });
    write_turn(writer, {remaining.begin(), end}, target);
    remaining = {end, remaining.end()};
  }
  writer.end_array();
}

void write_tools(json::Writer& writer, const GenerationOptions& options) {
  writer.begin_array("tools");
  for (const Tool& tool : options.tools) {
    writer.begin_object().add_member("name", tool.name).add_member_if("description", tool.description);
    writer
        .add_member("input_schema",
                    json::Raw{tool.parameters.empty() ? empty_parameters_schema : tool.parameters.get_raw()})
        .end_object();
  }
  writer.end_array();
  if (options.tool_choice != ToolChoice::unset || options.disable_parallel_calls) {
    writer.begin_object("tool_choice")
        .add_member("type", tool_choice_names[static_cast<std::size_t>(
                                std::max(options.tool_choice, ToolChoice::automatic))]);
    writer.add_member_if("name", options.chosen_tool);
    if (options.disable_parallel_calls && options.tool_choice != ToolChoice::none) {
      writer.add_member("disable_parallel_tool_use", true);
    }
    writer.end_object();
  }
}

}  // namespace

std::string_view find_unsupported_feature(const Conversation& conversation) {
  const std::optional<OutputFormat>& format = conversation.options.format;
  if (format && !format->schema) {
    return "JSON output with no schema";
  }
  return format && has_subschema_if(format->schema, has_bound) ? "an output schema with bounds or recursion"
                                                               : "";
}

void write_request(json::Writer& writer, const Conversation& conversation,
                   const RequestEncodeOptions& target) {
  const GenerationOptions& options = conversation.options;
  const Tokens max_tokens = target.max_tokens.value_or(
      std::min(target.model.max_output.value_or(default_max_tokens), default_max_tokens_cap));
  write_history(writer.add_member("max_tokens", max_tokens), conversation, target);
  if (!options.tools.empty()) {
    write_tools(writer, options);
  }
  const bool is_manual = target.model.reasoning == Reasoning::budget;
  const bool loop_lacks_reasoning =
      conversation.is_tool_loop_without_reasoning([&](const Part& part) { return is_sent(part, target); });
  const auto effort = is_manual && (options.requires_tool_call() || loop_lacks_reasoning)
                          ? std::nullopt
                          : find_nearest_effort(options.effort, target.model);
  const std::string thinking =
      format_thinking(effort.value_or(Effort::none), target.model.reasoning, max_tokens);
  if (!thinking.empty()) {
    writer.add_member("thinking", json::Raw{thinking});
  } else if (target.model.sampling && options.temperature) {
    writer.add_member("temperature", std::min(options.temperature.get_number().value_or(1), 1.0));
  } else if (target.model.sampling) {
    writer.add_member_if("top_p", options.top_p);
  }
  if (const bool writes_effort = !thinking.empty() && !is_manual; writes_effort || options.format) {
    writer.begin_object("output_config")
        .add_member_if("effort", json::Escaped{writes_effort ? name(*effort) : ""});
    if (options.format) {
      writer.begin_object("format")
          .add_member("type", "json_schema")
          .add_member("schema", options.format->schema)
          .end_object();
    }
    writer.end_object();
  }
  if (!options.stop_sequences.empty()) {
    writer.add_member("stop_sequences", options.stop_sequences);
  }
}

}  // namespace tsugi::dialect::messages
