#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "core/enum_names.hpp"
#include "core/units.hpp"

namespace tsugi::sim {

/// One fault per failure class, with the same name, followed by transport and model faults.
enum class FaultKind : std::uint8_t {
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
  reset,
  empty,
  garbage,
  hang,
  error_event,
  cut,
  stall,
  early_done,
  malformed_event,
  no_done,
  bad_arguments,
  echo,
  start_over,
  slow,
};

constexpr auto get_names(FaultKind /*tag*/) {
  return make_names("ok", "overloaded", "server_error", "rate_limited", "timeout", "quota_exhausted", "auth",
                    "model_unavailable", "context_too_long", "output_budget_too_large", "output_truncated",
                    "stream_broken", "invalid_request", "content_blocked", "reset", "empty", "garbage",
                    "hang", "error_event", "cut", "stall", "early_done", "unreadable", "no_done",
                    "bad_arguments", "echo", "start_over", "slow");
}

struct Fault {
  FaultKind kind = FaultKind::ok;
  std::optional<Duration> retry_after;
  /// Added to the latency by `slow`.
  Duration delay{};
  /// Number of output events sent before a fault that interrupts the reply.
  std::optional<std::int64_t> after_events;
  /// Number of consecutive calls affected; `nullopt` means all.
  std::optional<std::int64_t> call_count = 1;
};

/// Parses `NAME[:DURATION][@EVENTS][*CALLS]`. Throws `std::invalid_argument` if `text` is invalid.
Fault parse_fault(std::string_view text);

}  // namespace tsugi::sim
