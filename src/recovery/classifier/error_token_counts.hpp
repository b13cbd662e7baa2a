#pragma once

#include <optional>
#include <string_view>

#include "core/units.hpp"

namespace tsugi::recovery {

/// The token counts in an error message.
struct ErrorTokenCounts {
  std::optional<Tokens> context_window;
  std::optional<Tokens> input;
  /// The requested max output tokens.
  std::optional<Tokens> output;
  /// The model's output token limit.
  std::optional<Tokens> output_limit;
  /// A token rate limit, and the tokens that this request required.
  std::optional<Tokens> rate_limit;
  std::optional<Tokens> requested;
  /// The server stopped counting the input once it exceeded the limit.
  bool input_is_lower_bound = false;
};

/// `message_text` must come from `normalize_message`.
ErrorTokenCounts parse_token_counts(std::string_view message_text);

}  // namespace tsugi::recovery
