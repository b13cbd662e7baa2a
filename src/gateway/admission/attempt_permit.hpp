#pragma once

#include <memory>
#include <optional>

#include "admission/request_health_state.hpp"
#include "gateway/context/rate_limiter.hpp"
#include "gateway/context/request_context.hpp"
#include "gateway/upstream/upstream_attempt.hpp"

namespace tsugi::gateway {

/// The admission state that all attempts of a request share.
struct RequestAdmissionState {
  admission::RequestHealthState health;
  std::unique_ptr<RateLimiter::Permit> key_permit;
  /// Charged to the client key: the input once, regardless of retries, and all output.
  Tokens key_input;
  Tokens key_output;
};

/// Owns one attempt's rate permit, spend reservation and breaker probe.
class AttemptPermit {
 public:
  AttemptPermit(const RequestContext& context, RequestAdmissionState& state)
      : context_(context), state_(state) {}
  AttemptPermit(const AttemptPermit&) = delete;
  AttemptPermit& operator=(const AttemptPermit&) = delete;
  /// Without `settle`, the reservation is charged in full and the call is inconclusive for the breaker.
  ~AttemptPermit();

  Money get_reserved() const { return reservation_ ? reservation_->amount : Money{}; }
  /// The max output tokens that the reservation covers, if lower than the call's own.
  std::optional<Tokens> get_spend_capped_tokens() const { return spend_capped_tokens_; }
  /// The known token count of provider-stored input that the request references.
  Tokens get_stored_input() const { return stored_input_; }

  /// Starts timing the call.
  void on_send(const admission::LatencyClass& latency_class);
  /// A probe counts as successful at its stream's first output.
  void on_progress(const StreamProgress& progress);
  /// Returns a value while the call is overdue.
  std::optional<admission::RequestHealthState::Overdue> check_overdue(admission::MonotonicTime now);
  const admission::RequestHealthState::Call& get_health_call() const { return *health_call_; }

  /// Returns the rate permit and the reservation of a call that was not made.
  void refund();
  /// Releases all three.
  void settle(const AttemptResult& result, const Usage& billed, Money cost);

 private:
  friend class AdmissionController;

  void settle_spend(Money cost);
  void log_breaker_state(admission::BreakerState state) const;
  void apply_rate_limit_headers(Headers headers);
  void report_health(const admission::UpstreamHealthTracker::CallReport& report);

  const RequestContext& context_;
  RequestAdmissionState& state_;
  std::unique_ptr<RateLimiter::Permit> model_permit_;
  std::optional<admission::Reservation> reservation_;
  std::optional<admission::RequestHealthState::Call> health_call_;
  std::optional<Tokens> spend_capped_tokens_;
  std::optional<admission::CallMonitor> monitor_;
  Tokens stored_input_;
  bool headers_applied_ = false;
};

}  // namespace tsugi::gateway
