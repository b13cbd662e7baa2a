#pragma once

#include <array>
#include <cstddef>
#include <limits>

#include "core/failure.hpp"
#include "core/units.hpp"

namespace tsugi {

/// Per failure class, the maximum repairs of a request on one model before it fails over or stops.
class RetryLimitsByClass {
 public:
  constexpr RetryLimitsByClass() {
    using enum FailureClass;
    limits_.fill(std::numeric_limits<int>::max());
    (*this)[timeout] = 1;
    (*this)[context_too_long] = (*this)[output_budget_too_large] = (*this)[output_truncated] = 3;
  }

  constexpr int& operator[](FailureClass kind) { return limits_[static_cast<std::size_t>(kind)]; }
  constexpr int operator[](FailureClass kind) const { return limits_[static_cast<std::size_t>(kind)]; }

 private:
  std::array<int, enum_count<FailureClass>> limits_{};
};

/// Recovery parameters.
struct Policy {
  /// The first retry delay. It doubles with each retry, up to `max_backoff`.
  Duration backoff = std::chrono::seconds{1};
  Duration max_backoff = std::chrono::seconds{16};
  /// No attempt or delay starts after this much elapsed time.
  Duration deadline = std::chrono::minutes{9};
  int max_attempts = 8;
  /// The number of transient failures on one model that triggers failover, if there is a fallback.
  int switch_after = 3;
  /// A longer `Retry-After` delay triggers failover, if there is a fallback.
  Duration max_retry_after = std::chrono::seconds{10};
  /// All attempts together may bill this many times the caller's output cap.
  int max_output_factor = 4;
  /// A caller's output cap below this is treated as intentional and is not raised.
  Tokens intentional_cap_threshold{1024};
  /// The newest messages, which compaction keeps verbatim.
  int keep_messages = 6;
  /// On context overflow, fail over to a fallback with a larger context window instead of compacting.
  bool prefer_larger_window = false;
  /// For one round of compaction.
  int max_summary_calls = 256;
  Duration summary_ttl = std::chrono::hours{24 * 7};
  RetryLimitsByClass retry_limits;
};

}  // namespace tsugi
