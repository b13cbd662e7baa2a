#pragma once

#include <memory>
#include <optional>

#include "gateway/admission/attempt_permit.hpp"
#include "recovery/machine.hpp"

namespace tsugi::gateway {

struct AdmissionResult {
  /// Exactly one of these two is set.
  std::unique_ptr<AttemptPermit> permit;
  std::optional<AdmissionRejection> rejection;
  /// The opening slot that the call took, 1-based, even if it was then rejected; 0 if none.
  int slot = 0;
};

/// Admits the attempts of one request, in this order: the client key's limits (once), the model's limits,
/// spend and the opening slot, the breaker.
class AdmissionController {
 public:
  AdmissionController(const RequestContext& context, recovery::Machine& machine, recovery::Subject& subject);

  /// If the result has a slot, it applies to the machine's opening action instead of `send`.
  net::Task<AdmissionResult> admit(const dialect::Request& request, const recovery::Action& send);
  /// For `waits_for_admission`: polls while the breaker or the retry budget rejects `send` with no retry
  /// delay.
  net::Task<> wait_for_health(const recovery::Action& send);
  admission::RequestHealthState& get_health() { return state_.health; }
  /// Call when the request makes no more attempts.
  void release_key_permit() { state_.key_permit.reset(); }

 private:
  bool needs_key_permit() const;
  /// Acquires the key's permit, and the model's into `permit` if that is not null.
  net::Task<std::optional<AdmissionRejection>> acquire_rate_limits(const recovery::Action& send,
                                                                   bool is_pinned, AttemptPermit* permit);
  std::optional<AdmissionRejection> admit_health(const recovery::Action& send, bool is_pinned,
                                                 AttemptPermit& permit);
  admission::RequestHealthState::Call make_health_call(const recovery::Action& send) const;
  /// A hedge has the attempt that it races.
  bool has_alternative(const recovery::Action& send, bool is_pinned);

  const RequestContext& context_;
  recovery::Machine& machine_;
  recovery::Subject& subject_;
  RequestAdmissionState state_;
};

}  // namespace tsugi::gateway
