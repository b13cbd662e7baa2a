#pragma once

#include "gateway/context/request_context.hpp"
#include "recovery/action.hpp"
#include "recovery/spend/cost_bound.hpp"

namespace tsugi::gateway {

/// Reserves spend for one attempt, and a session opening slot if one is free.
class SpendAdmission {
 public:
  /// `request` is the request of `send`. If `opening` is not null and a slot is free, it replaces `send`,
  /// with the caller's original request. All must outlive this object.
  SpendAdmission(const RequestContext& context, const dialect::Request& request, const recovery::Action& send,
                 const recovery::Action* opening);

  /// Queries the store without waiting for other calls. After `admitted`, later calls reserve no further
  /// slot.
  net::Task<admission::ReservationStatus> try_reserve(std::optional<admission::Reservation>& reservation);

  /// The granted opening slot, 1-based; 0 if none.
  int get_slot() const { return slot_; }
  /// After `admitted`: the max output tokens that the reservation covers, if lower than the call's own.
  std::optional<Tokens> get_spend_capped_tokens() const { return call_.allocation.lowered_max_tokens; }
  /// After `admitted`: the known token count of stored input that the request references.
  Tokens get_stored_input() const { return call_.stored_input; }
  /// After any other status: why no call is sent.
  AdmissionRejection make_denial() const;

 private:
  struct PlannedCall {
    const dialect::Request* request;
    const recovery::Action* send;
    recovery::CostBound bound;
    recovery::Allocation allocation;
    Tokens stored_input;
  };

  PlannedCall plan_call(const dialect::Request& request, const recovery::Action& send) const;
  recovery::CostBound compute_bound(const PlannedCall& call, const recovery::InputBound& input) const;
  bool has_variable_bound(const PlannedCall& call) const;
  net::Task<> tighten_bounds();
  /// Returns true if an allocation changed.
  bool fit_allocations(recovery::SpendCapacity capacity);
  admission::ReservationRequest make_reservation_request() const;

  const RequestContext& context_;
  PlannedCall call_;
  std::optional<PlannedCall> opening_;
  admission::ReservationResult result_;
  bool is_tight_ = false;
  bool leaves_headroom_ = false;
  int slot_ = 0;
};

}  // namespace tsugi::gateway
