#include "admission/rate_limit_state.hpp"

#include <algorithm>
#include <cmath>

namespace tsugi::admission {
namespace {

constexpr double minute_ms = 60'000;

}  // namespace

double TokenBucket::get_used(std::int64_t per_minute, MonotonicTime now) const {
  const auto elapsed_ms = static_cast<double>(std::max(now - updated_at_, Duration{}).count());
  return std::max(used_ - (elapsed_ms * static_cast<double>(per_minute) / minute_ms), 0.0);
}

Duration TokenBucket::get_delay(std::int64_t per_minute, std::int64_t amount, MonotonicTime now) const {
  const double deficit =
      get_used(per_minute, now) - static_cast<double>(std::max<std::int64_t>(per_minute - amount, 0));
  return Duration{
      std::llround(std::ceil(std::max(deficit, 0.0) * minute_ms / static_cast<double>(per_minute)))};
}

void TokenBucket::consume(std::int64_t per_minute, std::int64_t amount, MonotonicTime now) {
  used_ = std::max(get_used(per_minute, now) + static_cast<double>(amount), 0.0);
  updated_at_ = std::max(updated_at_, now);
}

std::optional<LimitExceeded> RateLimitState::check_limits(const RateLimitConfig& limits, Tokens tokens,
                                                          MonotonicTime now) const {
  const Duration request_delay =
      limits.requests_per_minute ? requests_.get_delay(*limits.requests_per_minute, 1, now) : Duration{};
  const Duration token_delay = limits.tokens_per_minute
                                   ? tokens_.get_delay(limits.tokens_per_minute->count(), tokens.count(), now)
                                   : Duration{};
  if (token_delay > request_delay) {
    return LimitExceeded{.kind = LimitExceeded::LimitKind::tokens, .retry_after = token_delay};
  }
  if (request_delay > Duration{}) {
    return LimitExceeded{.kind = LimitExceeded::LimitKind::requests, .retry_after = request_delay};
  }
  return limits.max_concurrent && concurrency_ >= *limits.max_concurrent ? std::optional{LimitExceeded{}}
                                                                         : std::nullopt;
}

void RateLimitState::apply(const RateLimitConfig& limits, const RateLimitDelta& delta, MonotonicTime now) {
  if (limits.requests_per_minute) {
    requests_.consume(*limits.requests_per_minute, delta.requests, now);
  }
  if (limits.tokens_per_minute) {
    tokens_.consume(limits.tokens_per_minute->count(), delta.tokens.count(), now);
  }
  concurrency_ += delta.concurrency;
}

}  // namespace tsugi::admission
