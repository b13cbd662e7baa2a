#pragma once

#include <span>
#include <string_view>

#include "dialect/reply.hpp"

namespace tsugi::dialect {

/// The wire name of a `StopReason` in one dialect.
struct StopReasonName {
  std::string_view name;
  StopReason reason;
};

/// Accepts any provider's names, since compatible servers often keep their own. Returns `complete` for an
/// unknown `reason_name`.
StopReason read_stop_reason(std::string_view reason_name);

/// Returns the first row's name if `reason` is not in `table`.
std::string_view get_stop_reason_name(std::span<const StopReasonName> table, StopReason reason);

}  // namespace tsugi::dialect
