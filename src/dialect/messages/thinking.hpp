#pragma once

#include <optional>
#include <string>

#include "core/model.hpp"
#include "json/document.hpp"

namespace tsugi::dialect::messages {

/// Returns the effort level implied by `thinking` and `output_config`.
std::optional<Effort> read_effort(json::Value request);

/// Returns the `thinking` value for `effort` in `style`, below `max_tokens`. Empty means omit it.
std::string format_thinking(Effort effort, Reasoning style, Tokens max_tokens);

/// The API's minimum `budget_tokens`.
inline constexpr Tokens min_thinking_tokens{1'024};

}  // namespace tsugi::dialect::messages
