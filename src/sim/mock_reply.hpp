#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "dialect/reply.hpp"
#include "sim/mock_request.hpp"
#include "sim/script.hpp"

namespace tsugi::sim {

// Like a real provider, the mock has its own tokenizer.
inline constexpr std::size_t bytes_per_token = 4;
Tokens count_text_tokens(std::string_view text);

/// Returns deterministic text of `length` one-token words. A shorter text is a prefix of a longer one.
std::string make_synthetic_text(Tokens length);
/// Returns the arguments used for every tool call.
std::string make_synthetic_arguments();

/// Generates the reply to `request`, before any transport fault is applied.
dialect::Reply generate_reply(const MockModelConfig& config, FaultKind fault, const MockRequest& request);

}  // namespace tsugi::sim
