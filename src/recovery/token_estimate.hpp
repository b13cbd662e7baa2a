#pragma once

#include <string_view>

#include "dialect/conversation.hpp"
#include "dialect/reply.hpp"

namespace tsugi::recovery {

/// Tokens for a message's role and delimiters.
inline constexpr Tokens message_overhead{4};

/// Estimates plain or JSON-escaped `text` that has no provider count. docs/tokens.md states the error.
Tokens estimate_tokens(std::string_view text);
Tokens estimate_tokens(const dialect::Part& part);
Tokens estimate_tokens(const dialect::Message& message);
/// The system text and tools outside the history.
Tokens estimate_fixed_tokens(const dialect::Conversation& conversation);
Tokens estimate_tokens(const dialect::Conversation& conversation);
/// The model's output.
Tokens estimate_tokens(const dialect::Reply& reply);

}  // namespace tsugi::recovery
