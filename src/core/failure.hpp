#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/enum_names.hpp"
#include "core/units.hpp"

namespace tsugi {

enum class FailureClass : std::uint8_t {
  ok,
  overloaded,
  server_error,
  rate_limited,
  timeout,
  quota_exhausted,
  auth,
  model_unavailable,
  context_too_long,
  output_budget_too_large,
  output_truncated,
  stream_broken,
  invalid_request,
  content_blocked,
};

constexpr auto get_names(FailureClass /*tag*/) {
  return make_names("ok", "overloaded", "server_error", "rate_limited", "timeout", "quota_exhausted", "auth",
                    "model_unavailable", "context_too_long", "output_budget_too_large", "output_truncated",
                    "stream_broken", "invalid_request", "content_blocked");
}

/// Where a failure originated. Only `upstream` counts against a provider's health.
enum class ErrorSource : std::uint8_t {
  upstream,
  /// A pooled connection had already been closed.
  stale_connection,
  /// The client disconnected.
  downstream,
  /// A local resource limit, or a continuation that did not match the partial reply.
  gateway,
};

/// The limit that an oversized request exceeded.
enum class SizeLimit : std::uint8_t { context_window, per_minute, bytes };

/// The classified result of an attempt, with the token counts that the provider reported.
struct Failure {
  FailureClass kind = FailureClass::ok;
  std::optional<Duration> retry_after;
  /// Never a per-minute limit.
  std::optional<Tokens> context_window;
  /// Includes tool definitions. Absent if the provider reported only a bound.
  std::optional<Tokens> input_tokens;
  /// The model's max output tokens.
  std::optional<Tokens> output_limit;
  SizeLimit limit = SizeLimit::context_window;
  /// The value of a `per_minute` limit.
  std::optional<Tokens> token_rate_limit;
  /// An `invalid_request` caused by signed or encrypted reasoning in the history.
  bool bad_signature = false;
  /// The provider stopped counting the input at the context window minus the max output tokens, so either may
  /// be the cause.
  bool input_is_lower_bound = false;
  /// The response proves that every request under this provider key would fail the same way.
  bool is_account_wide = false;
  /// False if the provider sent `x-should-retry: false`.
  bool is_retryable = true;
};

/// A user-defined classifier rule, evaluated before the built-in rules.
struct ClassifierRule {
  /// RE2 syntax; a case-insensitive search of the error text.
  std::string pattern;
  std::optional<int> status;
  FailureClass kind = FailureClass::server_error;
};

}  // namespace tsugi
