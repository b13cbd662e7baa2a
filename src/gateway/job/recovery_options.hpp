#pragma once

#include "dialect/response_transform.hpp"
#include "gateway/context/request_context.hpp"
#include "recovery/machine.hpp"

/// Converts `context` to the recovery machine's options, which are independent of callers and settings.
namespace tsugi::gateway {

recovery::Brief make_recovery_options(const RequestContext& context);

/// Whether an earlier turn's compaction may be applied to the request.
bool may_be_compacted(const RequestContext& context);

/// The transform applied to a response from `model` before it is sent to the client.
dialect::ResponseTransform make_response_transform(const RequestContext& context, const ModelSpec& model);

}  // namespace tsugi::gateway
