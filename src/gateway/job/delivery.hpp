#pragma once

#include "gateway/downstream/response_writer.hpp"
#include "gateway/upstream/upstream_attempt.hpp"

namespace tsugi::gateway {

/// Ends the response with the reply of `attempt`, or else its error.
void deliver_result(const RequestContext& context, UpstreamAttempt& attempt, ResponseWriter& writer);

}  // namespace tsugi::gateway
