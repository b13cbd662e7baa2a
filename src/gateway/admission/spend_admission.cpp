#include "gateway/admission/spend_admission.hpp"

#include <limits>

#include <fmt/format.h>

#include "gateway/admission/input_counts.hpp"
#include "gateway/admission/model_access.hpp"
#include "gateway/admission/spend_accounts.hpp"

namespace tsugi::gateway {
namespace {

using admission::ReservationStatus;

constexpr Money unlimited{std::numeric_limits<std::int64_t>::max()};
constexpr recovery::SpendCapacity unlimited_capacity{.unspent = unlimited, .available = unlimited};
/// A store that fails quickly is retried for this long, which leaves time to respond within its timeout.
constexpr Duration store_retry_period = admission::store_timeout * 3 / 4;
constexpr Duration store_retry_interval{50};
/// Concurrent calls can reserve the amount that the store reported as available.
constexpr int max_refits = 4;

AdmissionRejection make_spend_rejection(int status, const char* code, std::string message,
                                        Duration retry_after = {}) {
  return {.cause = AdmissionRejection::Cause::spend_limit,
          .kind = FailureClass::quota_exhausted,
          .retry_after = retry_after,
          .status = status,
          .message = std::move(message),
          .code = code};
}

}  // namespace

SpendAdmission::SpendAdmission(const RequestContext& context, const dialect::Request& request,
                               const recovery::Action& send, const recovery::Action* opening)
    : context_(context), call_(plan_call(request, send)) {
  if (opening != nullptr) {
    opening_ = plan_call(context.request, *opening);
  }
}

SpendAdmission::PlannedCall SpendAdmission::plan_call(const dialect::Request& request,
                                                      const recovery::Action& send) const {
  PlannedCall call{.request = &request, .send = &send};
  const ModelSpec& model = *send.target.model;
  if (has_variable_bound(call)) {
    call.bound = compute_bound(call, recovery::compute_quick_input_bound(request, model));
  } else if (context_.kind == CallKind::embedding && model.price &&
             get_lowest_limit(*context_.gateway.settings, context_.caller)) {
    call.bound.fixed = compute_cost(*model.price, {.input = Tokens{std::ssize(request.get_body())}});
  }
  return call;
}

bool SpendAdmission::has_variable_bound(const PlannedCall& call) const {
  return call.send->target.model->price && context_.kind != CallKind::token_count &&
         context_.kind != CallKind::embedding &&
         get_lowest_limit(*context_.gateway.settings, context_.caller);
}

recovery::CostBound SpendAdmission::compute_bound(const PlannedCall& call,
                                                  const recovery::InputBound& input) const {
  const config::Settings& settings = *context_.gateway.settings;
  const UpstreamTarget target = call.send->target;
  auto additional_models = resolve_additional_models(settings, *call.request, *target.model);
  // Only an opening call can have such a model here, and it is then not sent.
  std::erase_if(additional_models, [](const auto& additional) { return !additional.model.price; });
  return recovery::compute_cost_bound(
      {.request = *call.request,
       .model = *target.model,
       .input = input,
       .max_tokens = call.send->budget,
       .additional_models = additional_models,
       .account_factor = context_.gateway.observations.get_account_factor(context_.caller, target),
       .extra_reserve = settings.spend.extra_reserve});
}

net::Task<> SpendAdmission::tighten_bounds() {
  is_tight_ = true;
  for (PlannedCall* call : {&call_, opening_ ? &*opening_ : nullptr}) {
    if (call != nullptr && has_variable_bound(*call)) {
      const recovery::InputBound input =
          co_await load_input_bound(context_, *call->request, *call->send->target.model);
      call->bound = compute_bound(*call, input);
      call->stored_input = input.stored_tokens;
    }
  }
}

bool SpendAdmission::fit_allocations(recovery::SpendCapacity capacity) {
  bool changed = false;
  for (PlannedCall* call : {&call_, opening_ ? &*opening_ : nullptr}) {
    if (call != nullptr) {
      // A truncated summary is unusable.
      const auto min_output_tokens =
          context_.kind == CallKind::generation ? call->send->min_output_tokens : std::nullopt;
      const recovery::Allocation allocation =
          recovery::compute_allocation(call->bound, min_output_tokens, capacity);
      changed |= std::exchange(call->allocation, allocation) != allocation;
    }
  }
  return changed;
}

admission::ReservationRequest SpendAdmission::make_reservation_request() const {
  const config::Settings& settings = *context_.gateway.settings;
  admission::ReservationRequest request{.day = settings.spend.calendar.get_day(get_wall_time()),
                                        .accounts = get_accounts(settings, context_.caller),
                                        .amount = call_.allocation.amount,
                                        .leaves_headroom = leaves_headroom_};
  if (opening_) {
    request.slot = {.session = context_.caller.make_scoped_key("session", context_.caller.session),
                    .slot_count = settings.opening->call_count,
                    .amount = opening_->allocation.amount};
  }
  return request;
}

net::Task<ReservationStatus> SpendAdmission::try_reserve(std::optional<admission::Reservation>& reservation) {
  const config::Settings& settings = *context_.gateway.settings;
  if (!is_tight_ && is_near_limit(context_, call_.bound.fixed + call_.bound.fixed_margin)) {
    co_await tighten_bounds();
  }
  leaves_headroom_ =
      settings.spend.limit && context_.caller.key != nullptr && settings.client_keys.size() > 1;
  fit_allocations(unlimited_capacity);
  const net::Deadline retry_end = net::Clock::now() + store_retry_period;
  for (int refit_count = 0;;) {
    result_ = co_await await_store_result<admission::ReservationResult>([&](auto handler) {
      context_.gateway.stores.spend->admit(make_reservation_request(), std::move(handler));
    });
    if (result_.status == ReservationStatus::store_unavailable && net::Clock::now() < retry_end &&
        !context_.is_cancelled()) {
      co_await net::sleep_until(net::Clock::now() + store_retry_interval, *context_.cancellation);
      continue;
    }
    if (result_.status != ReservationStatus::contended &&
        result_.status != ReservationStatus::limit_reached) {
      break;
    }
    if (!is_tight_) {
      co_await tighten_bounds();
    }
    const admission::Shortfall& shortfall = result_.shortfall;
    if (!fit_allocations({.unspent = shortfall.unspent, .available = shortfall.available})) {
      // Headroom does not block a key that has no open reservation.
      if (!leaves_headroom_ || shortfall.key_reserved > Money{} ||
          result_.status != ReservationStatus::contended) {
        break;
      }
      leaves_headroom_ = false;
    } else if (++refit_count > max_refits) {
      result_.status = ReservationStatus::contended;
      break;
    }
  }
  if (result_.status == ReservationStatus::admitted) {
    reservation = std::move(result_.reservation);
    if (result_.slot > 0) {
      slot_ = result_.slot;
      call_ = *opening_;
    }
    opening_.reset();
  }
  co_return result_.status;
}

AdmissionRejection SpendAdmission::make_denial() const {
  if (result_.status == ReservationStatus::store_unavailable) {
    return make_spend_rejection(503, "spend_unreadable",
                                "The spend cannot be read from the gateway's store, so no call was sent.",
                                admission::store_retry_delay);
  }
  if (result_.status == ReservationStatus::stopped) {
    return make_spend_rejection(402, "spend_stopped",
                                "The gateway's operator has stopped all spending, so no call was sent.");
  }
  const admission::Shortfall& shortfall = result_.shortfall;
  const admission::Account account =
      get_accounts(*context_.gateway.settings, context_.caller)[shortfall.account_index];
  const std::string_view owner = account.name.empty()               ? "the gateway's"
                                 : account.name.starts_with("key:") ? "this key's"
                                                                    : "this session's";
  return make_spend_rejection(
      402, "spend_limit_reached",
      fmt::format(
          "No call was sent: {} daily spend limit is {}, {} is spent, and this call needs {} to cover "
          "its maximum cost.{}",
          owner, to_string(account.limit.value_or(Money{})), to_string(shortfall.spent),
          to_string(shortfall.requested),
          result_.status == ReservationStatus::contended ? " Open calls have reserved the remainder." : ""));
}

}  // namespace tsugi::gateway
