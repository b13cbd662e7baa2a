#include "recovery/compaction/history_analysis.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "recovery/token_estimate.hpp"

namespace tsugi::recovery {
namespace {

using dialect::Conversation;
using dialect::Message;
using dialect::Part;
using dialect::PartKind;
using dialect::Role;

constexpr Tokens max_quoted_task_tokens{2'000};

bool has_user_text(const Message& message) {
  return message.role == Role::user && std::ranges::any_of(message.parts, [](const Part& part) {
           return part.kind != PartKind::tool_result;
         });
}

bool is_native_compaction(const Part& part) {
  return part.kind == PartKind::native && part.name.bytes.starts_with("compaction") &&
         part.name.bytes != "compaction_trigger";
}

/// Tracks the tool calls that have no result yet.
class PendingToolCalls {
 public:
  /// Returns false if `message` has a result for a call that is not pending.
  bool track_message(const Message& message) {
    bool matched = true;
    for (const Part& part : message.parts) {
      if (part.kind == PartKind::tool_call) {
        ids_.insert(part.call_id.bytes);
      } else if (part.kind == PartKind::tool_result) {
        const auto pending = ids_.find(part.call_id.bytes);
        matched &= pending != ids_.end();
        if (pending != ids_.end()) {
          ids_.erase(pending);
        }
      }
    }
    return matched;
  }

  bool has_pending() const { return !ids_.empty(); }
  void clear() { ids_.clear(); }

 private:
  std::unordered_multiset<std::string_view> ids_;
};

/// For each message, whether the history can be split before it.
std::vector<bool> find_split_points(const Conversation& conversation) {
  std::vector<bool> split_points;
  PendingToolCalls calls;
  Role previous = Role::user;
  for (const Message& message : conversation.messages) {
    const bool has_results = message.has_part(PartKind::tool_result);
    // A call that is followed by a plain user message never gets a result.
    if (message.role == Role::user && !has_results) {
      calls.clear();
    }
    // In Responses, one turn of the assistant is several items.
    const bool continues_turn = previous == Role::assistant && message.role == Role::assistant;
    split_points.push_back(!has_results && !continues_turn && !calls.has_pending());
    calls.track_message(message);
    previous = message.role;
  }
  return split_points;
}

}  // namespace

Tokens scale_tokens(Tokens tokens, double scale) {
  return Tokens{std::llround(
      std::min(static_cast<double>(tokens.count()) * scale, static_cast<double>(max_token_count.count())))};
}

std::vector<bool> find_pinned_messages(const Conversation& conversation) {
  const auto& messages = conversation.messages;
  // A provider's own summary replaces all earlier messages, so those are pinned.
  const auto native = std::find_if(messages.rbegin(), messages.rend(), [](const Message& message) {
    return std::ranges::any_of(message.parts, is_native_compaction);
  });
  auto pinned_count = static_cast<std::size_t>(messages.rend() - native);
  if (pinned_count > 0) {
    const std::vector<bool> split_points = find_split_points(conversation);
    while (pinned_count < messages.size() && !split_points[pinned_count]) {
      ++pinned_count;
    }
  }
  std::vector<bool> pinned;
  pinned.reserve(messages.size());
  for (const Message& message : messages) {
    const bool declares_tools = !message.parts.empty() && message.parts.front().kind == PartKind::native &&
                                message.parts.front().name.bytes == "additional_tools";
    pinned.push_back(pinned.size() < pinned_count || message.role == Role::system || declares_tools);
  }
  return pinned;
}

std::string get_user_text(const Message& message) {
  std::string text;
  for (const Part& part : message.parts) {
    if (part.kind == PartKind::text) {
      text.append(text.empty() ? "" : "\n").append(json::unescape(part.text));
    }
  }
  return text;
}

std::string get_task_text(const Conversation& conversation) {
  const auto task = std::ranges::find_if(conversation.messages, has_user_text);
  if (task == conversation.messages.end() ||
      find_pinned_messages(conversation)[task - conversation.messages.begin()]) {
    return {};
  }
  std::string text = get_user_text(*task);
  return estimate_tokens(text) <= max_quoted_task_tokens ? text : "";
}

HistoryTokenCounts count_history_tokens(const Conversation& conversation, double scale) {
  const auto& messages = conversation.messages;
  const std::vector<bool> split_points = find_split_points(conversation);
  const std::vector<bool> pinned = find_pinned_messages(conversation);
  const std::string task = get_task_text(conversation);
  HistoryTokenCounts counts{.fixed = scale_tokens(estimate_fixed_tokens(conversation), scale),
                            .quoted_task = scale_tokens(estimate_tokens(task), scale)};
  counts.entries.reserve(messages.size());
  bool is_first_user_text = true;
  for (std::size_t index = 0; index < messages.size(); ++index) {
    const Message& message = messages[index];
    HistoryTokenCounts::Entry entry{
        .tokens = message_overhead, .pinned = pinned[index], .is_split_point = split_points[index]};
    Tokens result_tokens;
    for (const Part& part : message.parts) {
      if (part.kind != PartKind::tool_result) {
        entry.tokens += estimate_tokens(part);
      }
      for (const Part& inner : part.content) {
        const Tokens size = estimate_tokens(inner);
        result_tokens += size;
        if (inner.kind == PartKind::text && !entry.pinned) {
          entry.result_tokens.push_back(scale_tokens(size, scale));
        }
      }
    }
    if (has_user_text(message)) {
      const bool is_quoted =
          std::exchange(is_first_user_text, false) && !task.empty() &&
          std::ranges::count(message.parts, PartKind::text, &Part::kind) == std::ssize(message.parts);
      counts.user_text_index = is_quoted || entry.pinned ? std::nullopt : std::optional{index};
      counts.user_text_tokens = scale_tokens(entry.tokens, scale);
    }
    entry.tokens = scale_tokens(entry.tokens + result_tokens, scale);
    counts.entries.push_back(std::move(entry));
  }
  return counts;
}

std::optional<std::string_view> find_history_error(const Conversation& conversation) {
  const auto& messages = conversation.messages;
  const auto first =
      std::ranges::find_if(messages, [](const Message& message) { return message.role != Role::system; });
  if (first == messages.end() ||
      (first->role != Role::user && std::ranges::none_of(first->parts, is_native_compaction))) {
    return "the first message is not a user message";
  }
  PendingToolCalls calls;
  for (const Message& message : messages) {
    if (message.role != Role::assistant && message.has_part(PartKind::tool_call)) {
      return "a non-assistant message has a tool call";
    }
    if (calls.has_pending() && message.role == Role::user && !message.has_part(PartKind::tool_result)) {
      return "a tool call has no result";
    }
    if (!calls.track_message(message)) {
      return "a tool result has no call";
    }
  }
  return std::nullopt;
}

}  // namespace tsugi::recovery
