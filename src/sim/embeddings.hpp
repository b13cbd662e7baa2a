#pragma once

#include "dialect/request.hpp"
#include "sim/response.hpp"

namespace tsugi::sim {

/// Returns one deterministic vector per input, and bills `input_tokens`.
Response make_embeddings_response(const dialect::Request& request, Tokens input_tokens);

}  // namespace tsugi::sim
