#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/enum_names.hpp"
#include "dialect/generation_options.hpp"
#include "json/document.hpp"

namespace tsugi::dialect {

enum class Role : std::uint8_t { system, user, assistant };

constexpr auto get_names(Role /*tag*/) {
  return make_names("system", "user", "assistant");
}

enum class PartKind : std::uint8_t { text, image, document, thinking, tool_call, tool_result, native };

/// An image or document: inline, at a URL, or stored by the provider.
struct Media {
  json::Escaped type;
  json::Escaped base64;
  json::Escaped url;
  json::Escaped file_id;
};

struct Part {
  PartKind kind = PartKind::text;
  /// The part's JSON in the request. May be a string for plain text.
  json::Value source;
  json::Escaped text;
  /// Id of the tool call, also set on its result.
  json::Escaped call_id;
  /// Tool name, file name, or type of a native part.
  json::Escaped name;
  /// An object, or a string that encodes one.
  json::Value arguments;
  json::Value signature;
  Media media;
  /// Content of a tool result.
  std::vector<Part> content;
  bool is_error = false;
};

/// One element of the request's history. Tool results have the user's role.
struct Message {
  Role role = Role::user;
  json::Value source;
  std::vector<Part> parts;

  bool has_part(PartKind kind) const;
};

/// A dialect-independent request. Points into its source document.
struct Conversation {
  /// System prompt outside the history.
  std::vector<Part> system;
  /// One for each element of the history, in order.
  std::vector<Message> messages;
  /// The original JSON of the tool definitions.
  json::Value tool_source;
  GenerationOptions options;
  /// The first dialect-specific feature outside the parts, or empty.
  std::string untranslatable_feature;

  void mark_untranslatable(std::string_view feature, json::Escaped name = {});

  // Both also search the content of tool results.
  bool has_part(PartKind kind) const;
  bool has_part_if(const std::function<bool(const Part&)>& predicate) const;

  /// Groups consecutive messages with the same role.
  std::vector<std::span<const Message>> split_turns() const;
  /// Whether the history ends in tool results whose assistant turn has no reasoning block that passes
  /// `should_keep`.
  bool is_tool_loop_without_reasoning(const std::function<bool(const Part&)>& should_keep) const;
};

/// String `content` becomes one text part; array elements are parsed with `read_part`.
std::vector<Part> read_parts(json::Value content, Part (*read_part)(json::Value));

/// Splits a `data:` URL into type and base64; keeps other URLs unchanged.
Media parse_media_url(json::Escaped url);

/// Maps "developer" to the system role and "tool" to the user role.
Role read_role(json::Value role);

}  // namespace tsugi::dialect
