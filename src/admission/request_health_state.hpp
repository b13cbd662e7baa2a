#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "admission/call_monitor.hpp"
#include "admission/upstream_health_tracker.hpp"
#include "core/headers.hpp"
#include "core/repair.hpp"

namespace tsugi::admission {

/// One request's use of the health tracker. Remembers which keys have failed it, so that only true retries
/// spend the retry budget and a request counts once against a breaker.
class RequestHealthState {
 public:
  struct Call {
    HealthKey key;
    bool is_retry = false;
    bool has_waited = false;
    /// Set by `admit`, and cleared by the first report.
    bool is_probe = false;
    /// Multiplies the delay after which the call is overdue.
    double delay_scale = 1;
    bool was_overdue = false;
    bool is_timeout_reported = false;
  };

  struct Overdue {
    bool has_history;
    bool is_degraded;
  };

  RequestHealthState(UpstreamHealthTracker& tracker, const HealthConfig& config, std::uint64_t caller)
      : tracker_(tracker), config_(config), caller_(caller) {}

  /// `has_waited`: the call follows a wait for admission.
  Call make_call(HealthKey key, std::optional<Repair> repair, bool has_waited) const;
  /// Like `admit`, but changes no state.
  std::optional<AdmissionRejection> peek(const Call& call, MonotonicTime now,
                                         const std::function<bool()>& has_alternative) const;
  /// Returns how long to wait before asking again, while `call` is rejected with no retry delay.
  std::optional<Duration> get_poll_delay(const Call& call, MonotonicTime now,
                                         const std::function<double()>& jitter) const;
  /// Unless it returns a rejection, `report` must follow. `has_alternative` is evaluated only for a degraded
  /// deployment.
  std::optional<AdmissionRejection> admit(Call& call, MonotonicTime now,
                                          const std::function<bool()>& has_alternative);
  /// Ends the call's probe, if any. Returns the breaker's new state if it opened or closed.
  std::optional<BreakerState> report(Call& call, UpstreamHealthTracker::CallReport report, MonotonicTime now);
  /// Returns a value while the call is overdue, which counts once as a timeout. `on_change` receives a new
  /// breaker state.
  std::optional<Overdue> check_overdue(Call& call, const CallMonitor& monitor, MonotonicTime now,
                                       const std::function<void(BreakerState)>& on_change = nullptr);
  /// Whether a hedge for `call` may start. Leaving a degraded deployment is free. `refund_hedge` reverses it.
  bool try_acquire_hedge(const Call& call, const Overdue& overdue, MonotonicTime now);
  void refund_hedge(const Call& call, const Overdue& overdue, MonotonicTime now);
  /// Applies the rate limit headers of a response.
  void report_rate_limits(const Call& call, Headers headers, MonotonicTime now);
  UpstreamHealthTracker::HealthStatus get_status(const Call& call, MonotonicTime now) const {
    return tracker_.get_status(make_query(call, now));
  }

 private:
  UpstreamHealthTracker::HealthQuery make_query(const Call& call, MonotonicTime now) const;
  bool has_failed(const HealthKey& key) const;

  UpstreamHealthTracker& tracker_;
  const HealthConfig& config_;
  std::uint64_t caller_;
  bool is_first_call_ = true;
  std::vector<HealthKey> failed_keys_;
};

}  // namespace tsugi::admission
