#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "core/admission_rejection.hpp"
#include "gateway/context/rate_limiter.hpp"
#include "gateway/context/request_context.hpp"

namespace tsugi::gateway {

/// The limits of the caller's client key, and of `model`. Null if none apply to the request.
const RateLimitConfig* find_key_limits(const RequestContext& context);
const RateLimitConfig* find_model_limits(const RequestContext& context, const ModelSpec& model);

struct RateLimitedCall {
  const ModelSpec& model;
  std::optional<Tokens> max_tokens;
  /// Needed only if there is a token limit.
  Tokens input_tokens;
  bool may_wait = true;
  /// Expensive, so evaluated only if the call must wait.
  std::function<bool()> has_fallback;
};

/// Sets `permit` for the limit `scope`, which is `client_limit` or `model_limit`, waiting in its queue if
/// necessary.
net::Task<std::optional<AdmissionRejection>> acquire_rate_permit(
    const RequestContext& context, AdmissionRejection::Cause scope, const RateLimitedCall& call,
    std::unique_ptr<RateLimiter::Permit>& permit);

}  // namespace tsugi::gateway
