#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "dialect/conversation.hpp"
#include "recovery/compaction/plan.hpp"

namespace tsugi::recovery {

/// Returns the estimated token counts, each multiplied by `scale`.
HistoryTokenCounts count_history_tokens(const dialect::Conversation& conversation, double scale);

/// For each message, whether compaction must preserve it.
std::vector<bool> find_pinned_messages(const dialect::Conversation& conversation);

/// Returns the text of `message`, excluding tool results.
std::string get_user_text(const dialect::Message& message);

/// Returns the first user message, which the summary message quotes. Empty if it is too long or pinned.
std::string get_task_text(const dialect::Conversation& conversation);

/// Returns the first violation of the tool use or role rules.
std::optional<std::string_view> find_history_error(const dialect::Conversation& conversation);

Tokens scale_tokens(Tokens tokens, double scale);

}  // namespace tsugi::recovery
