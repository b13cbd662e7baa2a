#include "gateway/admission/rate_limit_admission.hpp"

#include <algorithm>

#include <fmt/format.h>

namespace tsugi::gateway {
namespace {

/// `max_tokens` is usually far above the actual output, and reserving all of it would block other calls.
constexpr Tokens default_output_estimate{1'024};
/// The time until a concurrency slot is released is unknown.
constexpr Duration min_retry_delay = std::chrono::seconds{1};

Tokens estimate_permit_tokens(const RequestContext& context, const RateLimitedCall& call) {
  if (context.kind == CallKind::token_count) {
    return {};
  }
  return call.input_tokens +
         (context.is_generation()
              ? std::min(call.max_tokens.value_or(default_output_estimate), default_output_estimate)
              : Tokens{});
}

const std::string& get_limit_name(const ModelSpec& model) {
  return model.listed_name.empty() ? model.name : model.listed_name;
}

std::string_view get_limit_setting_name(admission::LimitExceeded::LimitKind kind) {
  using enum admission::LimitExceeded::LimitKind;
  if (kind == concurrency) {
    return "max_concurrent";
  }
  return kind == requests ? "requests_per_minute" : "tokens_per_minute";
}

AdmissionRejection make_rate_limit_rejection(AdmissionRejection::Cause cause,
                                             const RateLimiter::AcquireResult& result) {
  return {.cause = cause,
          .kind = FailureClass::rate_limited,
          .retry_after = std::max(result.exceeded.retry_after, min_retry_delay),
          .status = 429,
          .message = fmt::format("The gateway's {} limit for this {} is reached, and {}.",
                                 get_limit_setting_name(result.exceeded.kind),
                                 cause == AdmissionRejection::Cause::client_limit ? "client key" : "model",
                                 result.queue_full ? "its queue is full" : "the wait is too long")};
}

}  // namespace

const RateLimitConfig* find_key_limits(const RequestContext& context) {
  // A summary belongs to a request that was already admitted.
  const config::ClientKey* key = context.caller.key;
  return key != nullptr && key->limits.has_limit() && context.kind != CallKind::summary ? &key->limits
                                                                                        : nullptr;
}

const RateLimitConfig* find_model_limits(const RequestContext& context, const ModelSpec& model) {
  const auto& model_limits = context.gateway.settings->model_limits;
  const auto it = model_limits.find(get_limit_name(model));
  return it == model_limits.end() || context.kind == CallKind::token_count ? nullptr : &it->second;
}

net::Task<std::optional<AdmissionRejection>> acquire_rate_permit(
    const RequestContext& context, AdmissionRejection::Cause scope, const RateLimitedCall& call,
    std::unique_ptr<RateLimiter::Permit>& permit) {
  const bool for_key = scope == AdmissionRejection::Cause::client_limit;
  const RateLimitConfig& limits =
      for_key ? *find_key_limits(context) : *find_model_limits(context, call.model);
  const QueueConfig& queue = context.gateway.settings->queue;
  const auto get_timeout = [&] {
    const Duration max_wait =
        call.may_wait ? std::min(queue.max_wait, context.get_deadline() - context.get_elapsed()) : Duration{};
    return !for_key && call.has_fallback() ? std::min(max_wait, queue.switch_after) : max_wait;
  };
  admission::RateLimitRequest request{
      .scope = for_key ? "key:" + context.caller.key->name : "model:" + get_limit_name(call.model),
      .limits = limits,
      .tokens = limits.tokens_per_minute ? estimate_permit_tokens(context, call) : Tokens{}};
  RateLimiter::WaitOptions options{.caller = context.caller.get_id(),
                                   .queue_size = static_cast<std::size_t>(queue.capacity),
                                   .get_timeout = get_timeout,
                                   .cancellation = *context.cancellation};
  RateLimiter::AcquireResult result =
      co_await context.gateway.stores.limiter->acquire(std::move(request), std::move(options));
  permit = std::move(result.permit);
  co_return permit ? std::nullopt : std::optional{make_rate_limit_rejection(scope, result)};
}

}  // namespace tsugi::gateway
