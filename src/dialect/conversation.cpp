#include "dialect/conversation.hpp"

#include <algorithm>
#include <utility>

#include "core/text.hpp"

namespace tsugi::dialect {

bool Message::has_part(PartKind kind) const {
  return std::ranges::find(parts, kind, &Part::kind) != parts.end();
}

void Conversation::mark_untranslatable(std::string_view feature, json::Escaped name) {
  constexpr std::size_t max_name_length = 64;
  if (untranslatable_feature.empty()) {
    untranslatable_feature = feature;
    untranslatable_feature +=
        name.empty() ? "" : " `" + json::unescape({get_utf8_prefix(name.bytes, max_name_length)}) + "`";
  }
}

bool Conversation::has_part(PartKind kind) const {
  return has_part_if([kind](const Part& part) { return part.kind == kind; });
}

bool Conversation::has_part_if(const std::function<bool(const Part&)>& predicate) const {
  return std::ranges::any_of(messages, [&](const Message& message) {
    return std::ranges::any_of(message.parts, [&](const Part& part) {
      return predicate(part) || std::ranges::any_of(part.content, std::cref(predicate));
    });
  });
}

std::vector<std::span<const Message>> Conversation::split_turns() const {
  std::vector<std::span<const Message>> turns;
  for (auto start = messages.begin(); start != messages.end();) {
    const auto end =
        std::find_if(start, messages.end(), [&](const Message& next) { return next.role != start->role; });
    turns.emplace_back(std::exchange(start, end), end);
  }
  return turns;
}

bool Conversation::is_tool_loop_without_reasoning(const std::function<bool(const Part&)>& should_keep) const {
  bool in_loop = false;
  for (auto message = messages.rbegin(); message != messages.rend(); ++message) {
    const bool has_results = message->has_part(PartKind::tool_result);
    if (message->role == Role::user && !has_results) {
      break;
    }
    in_loop |= has_results;
    if (std::ranges::any_of(message->parts, [&](const Part& part) {
          return part.kind == PartKind::thinking && should_keep(part);
        })) {
      return false;
    }
  }
  return in_loop;
}

std::vector<Part> read_parts(json::Value content, Part (*read_part)(json::Value)) {
  std::vector<Part> parts;
  const auto add_part = [&](json::Value part) {
    parts.push_back(part.is_string() ? Part{.text = part.get_escaped()} : read_part(part));
    parts.back().source = part;
  };
  if (content.is_array()) {
    parts.reserve(content.size());
    std::ranges::for_each(content, add_part);
  } else if (content) {
    add_part(content);
  }
  return parts;
}

Media parse_media_url(json::Escaped url) {
  constexpr std::string_view scheme = "data:";
  constexpr std::string_view encoding = ";base64,";
  constexpr std::size_t max_type_length = 200;
  const std::size_t type_end = url.bytes.substr(0, max_type_length).find(encoding);
  if (!url.bytes.starts_with(scheme) || type_end == std::string_view::npos) {
    return {.url = url};
  }
  return {.type = {url.bytes.substr(scheme.size(), type_end - scheme.size())},
          .base64 = {url.bytes.substr(type_end + encoding.size())}};
}

Role read_role(json::Value role) {
  if (role == "assistant") {
    return Role::assistant;
  }
  return role == "system" || role == "developer" ? Role::system : Role::user;
}

}  // namespace tsugi::dialect
