#include "gateway/admission/admission_controller.hpp"

#include <utility>

#include "gateway/admission/call_identity.hpp"
#include "gateway/admission/model_access.hpp"
#include "gateway/admission/rate_limit_admission.hpp"
#include "gateway/admission/spend_admission.hpp"
#include "gateway/context/jitter.hpp"

namespace tsugi::gateway {

using admission::ReservationStatus;
using recovery::Action;

AdmissionController::AdmissionController(const RequestContext& context, recovery::Machine& machine,
                                         recovery::Subject& subject)
    : context_(context),
      machine_(machine),
      subject_(subject),
      state_{.health = {context.gateway.health, context.gateway.settings->health, context.caller.get_id()}} {}

/// A request never waits for a rate limit while it holds a spend reservation, nor for spend while it holds a
/// model permit.
net::Task<AdmissionResult> AdmissionController::admit(const dialect::Request& request, const Action& send) {
  const std::optional<Action> opening =
      send.repair == Repair::hedge ? std::nullopt : machine_.get_opening_action();
  SpendAdmission spend(context_, request, send, opening ? &*opening : nullptr);
  auto permit = std::make_unique<AttemptPermit>(context_, state_);
  std::optional<AdmissionRejection> rejection;
  // Null until the store has decided between `send` and `opening`.
  const Action* call = opening ? nullptr : &send;
  for (net::PollBackoff backoff; !rejection;) {
    if (needs_key_permit() ||
        (call != nullptr && find_model_limits(context_, *call->target.model) != nullptr)) {
      rejection = co_await acquire_rate_limits(call != nullptr ? *call : send, spend.get_slot() > 0,
                                               call != nullptr ? permit.get() : nullptr);
    }
    if (rejection) {
      break;
    }
    const ReservationStatus status = co_await spend.try_reserve(permit->reservation_);
    if (status == ReservationStatus::admitted) {
      const bool had_target = std::exchange(call, spend.get_slot() > 0 ? &*opening : &send) != nullptr;
      if (had_target || find_model_limits(context_, *call->target.model) == nullptr) {
        break;
      }
      permit->refund();
      continue;
    }
    permit->refund();
    // Polling sees the settlements of other nodes as well as this one's.
    const bool may_wait = status == ReservationStatus::contended && send.waits_for_spend &&
                          context_.get_elapsed() + backoff.get_interval() <= context_.get_deadline();
    if (!may_wait || !co_await backoff.sleep(*context_.cancellation)) {
      rejection = spend.make_denial();
    }
  }
  const bool is_pinned = spend.get_slot() > 0;
  if (is_pinned) {
    co_await context_.run_cpu_task([&] { context_.request.get_conversation(); });
  }
  rejection = rejection ? std::move(rejection) : admit_health(*call, is_pinned, *permit);
  if (rejection) {
    permit->refund();
    co_return AdmissionResult{.rejection = std::move(rejection), .slot = spend.get_slot()};
  }
  permit->spend_capped_tokens_ = spend.get_spend_capped_tokens();
  permit->stored_input_ = spend.get_stored_input();
  co_return AdmissionResult{.permit = std::move(permit), .slot = spend.get_slot()};
}

bool AdmissionController::needs_key_permit() const {
  return !state_.key_permit && find_key_limits(context_) != nullptr;
}

net::Task<std::optional<AdmissionRejection>> AdmissionController::acquire_rate_limits(const Action& send,
                                                                                      bool is_pinned,
                                                                                      AttemptPermit* permit) {
  using enum AdmissionRejection::Cause;
  const ModelSpec& model = *send.target.model;
  const RateLimitConfig* key_limits = needs_key_permit() ? find_key_limits(context_) : nullptr;
  const RateLimitConfig* model_limits = permit != nullptr ? find_model_limits(context_, model) : nullptr;
  RateLimitedCall call{.model = model,
                       .max_tokens = send.budget,
                       .may_wait = send.repair != Repair::hedge,
                       .has_fallback = [&] { return !is_pinned && machine_.has_fallback(); }};
  if ((key_limits != nullptr && key_limits->tokens_per_minute) ||
      (model_limits != nullptr && model_limits->tokens_per_minute)) {
    co_await context_.run_cpu_task([&] { call.input_tokens = subject_.input_tokens(model, send.compacted); });
  }
  std::optional<AdmissionRejection> rejection;
  if (key_limits != nullptr) {
    rejection = co_await acquire_rate_permit(context_, client_limit, call, state_.key_permit);
  }
  if (rejection || model_limits == nullptr) {
    co_return rejection;
  }
  // Do not queue a call that its circuit breaker would reject.
  rejection = state_.health.peek(make_health_call(send), get_monotonic_time(),
                                 [&] { return has_alternative(send, is_pinned); });
  if (!rejection) {
    rejection = co_await acquire_rate_permit(context_, model_limit, call, permit->model_permit_);
  }
  co_return rejection;
}

std::optional<AdmissionRejection> AdmissionController::admit_health(const Action& send, bool is_pinned,
                                                                    AttemptPermit& permit) {
  if (const auto reason = is_pinned ? find_incompatibility(context_, *send.target.model) : std::nullopt) {
    return AdmissionRejection{.cause = AdmissionRejection::Cause::incompatible,
                              .kind = FailureClass::invalid_request,
                              .status = 400,
                              .message = "Not sent: " + *reason + "."};
  }
  return state_.health.admit(permit.health_call_.emplace(make_health_call(send)), get_monotonic_time(),
                             [&] { return has_alternative(send, is_pinned); });
}

net::Task<> AdmissionController::wait_for_health(const Action& send) {
  const admission::RequestHealthState::Call call = make_health_call(send);
  const Duration end =
      send.max_admission_wait ? context_.get_elapsed() + *send.max_admission_wait : Duration::max();
  while (context_.get_elapsed() < std::min(end, context_.get_deadline())) {
    const auto delay = state_.health.get_poll_delay(call, get_monotonic_time(), draw_jitter);
    if (!delay || !co_await net::sleep_until(net::Clock::now() + *delay, *context_.cancellation)) {
      break;
    }
  }
}

admission::RequestHealthState::Call AdmissionController::make_health_call(const Action& send) const {
  return state_.health.make_call(make_health_key(context_, send.target), send.repair,
                                 send.waits_for_admission);
}

bool AdmissionController::has_alternative(const Action& send, bool is_pinned) {
  return is_pinned || send.repair == Repair::hedge || machine_.has_alternative();
}

}  // namespace tsugi::gateway
