#include <algorithm>

#include "dialect/chat/chat.hpp"
#include "dialect/openai_options.hpp"
#include "dialect/signature.hpp"

namespace tsugi::dialect::chat {
namespace {

constexpr std::size_t max_stop_sequences = 4;

bool is_media(const Part& part) {
  return part.kind == PartKind::image || part.kind == PartKind::document;
}

void write_user_part(json::Writer& writer, const Part& part) {
  writer.begin_object();
  if (part.kind == PartKind::image) {
    writer.add_member("type", "image_url").begin_object("image_url");
    write_media_url(writer.add_key("url"), part.media);
    writer.end_object();
  } else if (part.kind == PartKind::document) {
    writer.add_member("type", "file").begin_object("file").add_member("filename", get_file_name(part));
    write_media_url(writer.add_key("file_data"), part.media);
    writer.end_object();
  } else {
    writer.add_member("type", "text").add_member("text", part.text);
  }
  writer.end_object();
}

void write_user_turn(json::Writer& writer, std::span<const Message> turn,
                     const RequestEncodeOptions& target) {
  // Tool messages allow only text, so their media move to the following user message.
  std::vector<const Part*> content;
  for (const Message& message : turn) {
    for (const Part& part : message.parts) {
      if (part.kind == PartKind::tool_result) {
        writer.begin_object().add_member("role", "tool");
        writer.add_member("tool_call_id", make_call_id(part.call_id, *target.model.provider));
        write_joined_text(writer.add_key("content"), part.content, part.is_error ? tool_error_prefix : "");
        writer.end_object();
      } else if (part.kind == PartKind::text || is_media(part)) {
        content.push_back(&part);
      }
      for (const Part& child : part.content) {
        if (is_media(child)) {
          content.push_back(&child);
        }
      }
    }
  }
  if (content.empty()) {
    return;
  }
  writer.begin_object().add_member("role", "user").add_key("content");
  if (content.size() == 1 && content.front()->kind == PartKind::text) {
    writer.add_value(content.front()->text);
  } else {
    writer.begin_array();
    for (const Part* part : content) {
      write_user_part(writer, *part);
    }
    writer.end_array();
  }
  writer.end_object();
}

void write_calls(json::Writer& writer, std::span<const Part> parts, json::Escaped signature,
                 const RequestEncodeOptions& target) {
  writer.begin_array("tool_calls");
  for (const Part& call : parts) {
    if (call.kind != PartKind::tool_call) {
      continue;
    }
    writer.begin_object()
        .add_member("id", make_call_id(call.call_id, *target.model.provider))
        .add_member("type", "function");
    write_arguments_text(writer.begin_object("function").add_member("name", call.name).add_key("arguments"),
                         call);
    writer.end_object();
    // Only the first call of a batch is signed.
    if (!signature.empty()) {
      writer.add_member("extra_content", json::Raw{make_extra_content(std::exchange(signature, {}))});
    }
    writer.end_object();
  }
  writer.end_array();
}

void write_assistant_turn(json::Writer& writer, std::span<const Message> turn,
                          const RequestEncodeOptions& target) {
  std::vector<Part> parts;
  std::vector<Part> reasoning_parts;
  json::Escaped signature{target.model.provider->requires_call_signatures ? foreign_call_signature : ""};
  for (const Message& message : turn) {
    for (const Part& part : message.parts) {
      if (part.kind != PartKind::thinking) {
        parts.push_back(part);
      } else if (const auto raw_signature = strip_tag(part.signature, target.tag);
                 raw_signature && !raw_signature->empty()) {
        signature = *raw_signature;
      } else if (raw_signature) {
        reasoning_parts.push_back({.text = part.text});
      }
    }
  }
  const auto has_part = [&](PartKind kind) { return std::ranges::count(parts, kind, &Part::kind) > 0; };
  if (!has_part(PartKind::text) && !has_part(PartKind::tool_call)) {
    return;
  }
  writer.begin_object().add_member("role", "assistant").add_key("content");
  if (has_part(PartKind::text)) {
    write_joined_text(writer, parts);
  } else {
    writer.add_value(nullptr);
  }
  if (has_part(PartKind::tool_call)) {
    // DeepSeek requires `reasoning_content` within a tool loop.
    if (!reasoning_parts.empty()) {
      write_joined_text(writer.add_key("reasoning_content"), reasoning_parts);
    }
    write_calls(writer, parts, signature, target);
  }
  writer.end_object();
}

void write_system(json::Writer& writer, std::span<const Part> parts) {
  if (!parts.empty()) {
    write_joined_text(writer.begin_object().add_member("role", "system").add_key("content"), parts);
    writer.end_object();
  }
}

}  // namespace

std::string make_extra_content(json::Escaped signature) {
  std::string extra_content;
  json::Writer(extra_content)
      .begin_object()
      .begin_object("google")
      .add_member("thought_signature", signature)
      .end_object()
      .end_object();
  return extra_content;
}

std::string_view find_unsupported_feature(const Conversation& conversation) {
  if (conversation.options.stop_sequences.size() > max_stop_sequences) {
    return "more than four stop sequences";
  }
  const bool has_url_document = conversation.has_part_if(
      [](const Part& part) { return part.kind == PartKind::document && !part.media.url.empty(); });
  return has_url_document ? "a document given by URL" : "";
}

void write_request(json::Writer& writer, const Conversation& conversation,
                   const RequestEncodeOptions& target) {
  const GenerationOptions& options = conversation.options;
  writer.begin_array("messages");
  write_system(writer, conversation.system);
  for (const std::span<const Message> turn : conversation.split_turns()) {
    if (turn.front().role == Role::system) {
      std::ranges::for_each(turn, [&](const Message& message) { write_system(writer, message.parts); });
    } else {
      (turn.front().role == Role::user ? write_user_turn : write_assistant_turn)(writer, turn, target);
    }
  }
  writer.end_array().add_member_if(name(target.model.max_tokens_field.value_or(MaxTokensField::max_tokens)),
                                   target.max_tokens);
  write_openai_options(writer, options, target.model, true);
  if (options.format) {
    writer.begin_object("response_format")
        .add_member("type", options.format->schema ? "json_schema" : "json_object");
    if (options.format->schema) {
      write_schema(writer.begin_object("json_schema"), *options.format);
      writer.end_object();
    }
    writer.end_object();
  }
  if (const auto effort = find_nearest_effort(options.effort, target.model)) {
    writer.add_member("reasoning_effort", name(*effort));
  }
  if (!options.stop_sequences.empty()) {
    writer.add_member("stop", options.stop_sequences);
  }
  if (target.prefilled && target.model.provider->prefill_flags) {
    for (const auto& [key, value] : prefill_flags) {
      writer.add_member(key, json::Raw{value});
    }
  }
  if (target.streamed && target.model.provider->supports_stream_options) {
    writer.begin_object("stream_options").add_member("include_usage", true).end_object();
  }
}

}  // namespace tsugi::dialect::chat
