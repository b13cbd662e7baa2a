#pragma once

#include <optional>

#include "dialect/api_error.hpp"
#include "sim/mock_request.hpp"
#include "sim/script.hpp"

namespace tsugi::sim {

// Errors use Anthropic's message text for Messages, and OpenAI's for the other dialects.

/// Returns `nullopt` if `kind` is not a fixed HTTP error.
std::optional<dialect::ApiError> make_scripted_error(FaultKind kind, const MockRequest& request);

/// Returns an error if `request` exceeds the context window or output limit in `config`.
std::optional<dialect::ApiError> check_token_limits(const MockModelConfig& config,
                                                    const MockRequest& request);

}  // namespace tsugi::sim
