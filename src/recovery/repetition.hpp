#pragma once

#include "dialect/reply.hpp"

namespace tsugi::recovery {

/// Whether `reply` ends in a repetition loop, which more output tokens would only extend.
bool ends_in_repetition(const dialect::Reply& reply);

}  // namespace tsugi::recovery
