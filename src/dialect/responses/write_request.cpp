#include <algorithm>

#include "dialect/openai_options.hpp"
#include "dialect/responses/responses.hpp"
#include "dialect/signature.hpp"

namespace tsugi::dialect::responses {
namespace {

constexpr Tokens min_output_tokens{16};

bool is_content(const Part& part) {
  return part.kind == PartKind::text || part.kind == PartKind::image || part.kind == PartKind::document;
}

void write_content(json::Writer& writer, std::span<const Part> parts, Role role) {
  writer.begin_array();
  for (const Part& part : parts) {
    writer.begin_object();
    if (part.kind == PartKind::image) {
      write_media_url(
          writer.add_member("type", "input_image").add_member("detail", "auto").add_key("image_url"),
          part.media);
    } else if (part.kind == PartKind::document && part.media.base64.empty()) {
      writer.add_member("type", "input_file").add_member("file_url", part.media.url);
    } else if (part.kind == PartKind::document) {
      writer.add_member("type", "input_file").add_member("filename", get_file_name(part));
      write_media_url(writer.add_key("file_data"), part.media);
    } else {
      writer.add_member("type", role == Role::assistant ? "output_text" : "input_text")
          .add_member("text", part.text);
    }
    writer.end_object();
  }
  writer.end_array();
}

void write_input_item(json::Writer& writer, const Part& part, const RequestEncodeOptions& target) {
  if (part.kind == PartKind::thinking) {
    if (const auto raw_signature = strip_tag(part.signature, target.tag);
        raw_signature && !raw_signature->empty()) {
      writer.begin_object().add_member("type", "reasoning").begin_array("summary").end_array();
      writer.add_member("encrypted_content", *raw_signature).end_object();
    }
    return;
  }
  const bool is_call = part.kind == PartKind::tool_call;
  writer.begin_object().add_member("type", is_call ? "function_call" : "function_call_output");
  writer.add_member("call_id", make_call_id(part.call_id, *target.model.provider));
  if (is_call) {
    write_arguments_text(writer.add_member("name", part.name).add_key("arguments"), part);
  } else if (std::ranges::count(part.content, PartKind::text, &Part::kind) == std::ssize(part.content)) {
    write_joined_text(writer.add_key("output"), part.content, part.is_error ? tool_error_prefix : "");
  } else {
    write_content(writer.add_key("output"), part.content, Role::user);
  }
  writer.end_object();
}

void write_message(json::Writer& writer, const Message& message, const RequestEncodeOptions& target) {
  for (std::span<const Part> remaining = message.parts; !remaining.empty();) {
    const std::span<const Part> content{remaining.begin(), std::ranges::find_if_not(remaining, is_content)};
    if (content.empty()) {
      write_input_item(writer, remaining.front(), target);
    } else if (message.role == Role::user || content.size() > 1 || !content.front().text.empty()) {
      writer.begin_object().add_member("type", "message").add_member("role", name(message.role));
      write_content(writer.add_key("content"), content, message.role);
      writer.end_object();
    }
    remaining = remaining.subspan(std::max<std::size_t>(content.size(), 1));
  }
}

}  // namespace

std::string_view find_unsupported_feature(const Conversation& conversation) {
  return conversation.options.stop_sequences.empty() ? "" : "stop sequences";
}

void write_request(json::Writer& writer, const Conversation& conversation,
                   const RequestEncodeOptions& target) {
  const GenerationOptions& options = conversation.options;
  if (!conversation.system.empty()) {
    write_joined_text(writer.add_key("instructions"), conversation.system);
  }
  writer.begin_array("input");
  for (const Message& message : conversation.messages) {
    write_message(writer, message, target);
  }
  // The client's dialect is stateless, so reasoning must be sent with the history.
  writer.end_array().add_member("store", false);
  const auto effort = find_nearest_effort(options.effort, target.model);
  if (effort) {
    writer.begin_object("reasoning").add_member("effort", name(*effort)).end_object();
  }
  if (effort || target.model.reasoning == Reasoning::effort) {
    writer.begin_array("include").add_value("reasoning.encrypted_content").end_array();
  }
  if (target.max_tokens) {
    writer.add_member("max_output_tokens", std::max(*target.max_tokens, min_output_tokens));
  }
  write_openai_options(writer, options, target.model, false);
  if (options.format) {
    writer.begin_object("text").begin_object("format");
    writer.add_member("type", options.format->schema ? "json_schema" : "json_object");
    if (options.format->schema) {
      write_schema(writer, *options.format);
    }
    writer.end_object().end_object();
  }
}

}  // namespace tsugi::dialect::responses
