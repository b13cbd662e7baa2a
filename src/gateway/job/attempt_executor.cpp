#include "gateway/job/attempt_executor.hpp"

#include <utility>

#include "gateway/admission/call_identity.hpp"
#include "gateway/admission/input_counts.hpp"
#include "gateway/admission/spend_accounts.hpp"
#include "gateway/context/jitter.hpp"
#include "gateway/job/recovery_options.hpp"

namespace tsugi::gateway {
namespace {

using recovery::Action;

/// Returns false if the request was not sent or was rejected before execution.
bool may_have_started(const AttemptResult& result) {
  const FailureClass kind = result.failure.kind;
  const bool was_rejected = result.status >= 400 && kind != FailureClass::server_error &&
                            kind != FailureClass::timeout && kind != FailureClass::content_blocked;
  return result.is_request_sent && !was_rejected;
}

}  // namespace

AttemptExecutor::AttemptExecutor(const RequestContext& request_context, ResponseWriter* response_writer,
                                 JobRunner run_job)
    : context(request_context),
      writer(response_writer),
      sink(writer != nullptr && writer->is_streaming() ? writer : nullptr),
      compactor(context, writer, run_job),
      subject(context, compactor),
      machine(context.gateway.settings->policy, make_recovery_options(context), subject, draw_jitter),
      continuation(context.request, sink != nullptr ? &sink->get_stream() : nullptr),
      admission(context, machine, subject) {}

ActiveAttempt AttemptExecutor::plan_attempt(Action send, const recovery::ContinuationState& state) const {
  const dialect::Request& base = compactor.get_request(send.compacted);
  ActiveAttempt attempt{.send = std::move(send)};
  attempt.continuation = state.make_continuation(base, *attempt.send.target.model);
  attempt.request = attempt.continuation.request ? attempt.continuation.request.get() : &base;
  return attempt;
}

void AttemptExecutor::create_upstream(ActiveAttempt& attempt,
                                      const recovery::ContinuationState& state) const {
  const UpstreamTarget target = attempt.send.target;
  const bool is_pinned = attempt.admission.slot > 0;
  UpstreamAttempt::Options options{
      .target = target,
      .hides_model = is_pinned && !context.gateway.settings->opening->expose_model_name,
      .transform = make_response_transform(context, *target.model),
      .merger = state.make_merger(attempt.continuation)};
  if (is_pinned || (machine.was_pinned() && context.is_requested_model(*target.model))) {
    options.transform.model = context.request.get_shallow_root()["model"].get_escaped();
  }
  attempt.upstream = std::make_unique<UpstreamAttempt>(context, std::move(options));
  if (attempt.admission.rejection) {
    // After side effects, a client must not be invited to retry.
    attempt.upstream->reject(*attempt.admission.rejection, !side_effects_ran);
  }
}

net::Task<std::unique_ptr<UpstreamRequest>> AttemptExecutor::encode_request(const ActiveAttempt& attempt) {
  const Action& send = attempt.send;
  const std::optional<Tokens> spend_cap = attempt.admission.permit->get_spend_capped_tokens();
  if (writer != nullptr) {
    writer->record_attempt_start();
    writer->record_compacted_sizes(compactor.get_sizes(send.compacted));
    if (spend_cap) {
      writer->record_spend_cap(*spend_cap);
    }
  }
  std::unique_ptr<UpstreamRequest> encoded;
  const auto encode = [&] {
    encoded = std::make_unique<UpstreamRequest>(
        context, *attempt.request, send.target, spend_cap ? spend_cap : send.budget,
        attempt.continuation.method == recovery::ResumeMethod::prefill, send.hedge_number);
  };
  if (is_large(*attempt.request) &&
      UpstreamRequest::needs_full_parse(context, *attempt.request, *send.target.model)) {
    co_await net::run_on_thread_pool(encode);
  } else {
    encode();
  }
  encoded->pooled &= !send.needs_new_connection;
  co_return encoded;
}

net::Task<bool> AttemptExecutor::send_request(ActiveAttempt& attempt,
                                              std::unique_ptr<UpstreamRequest> encoded) const {
  const ModelSpec& model = *attempt.send.target.model;
  attempt.admission.permit->on_send(make_latency_class(context, *attempt.request, model));
  const Duration timeout = context.is_streaming() ? model.timeouts.first_output : model.timeouts.reply;
  return attempt.upstream->send(
      std::move(encoded),
      attempt.send.failover_deadline ? attempt.send.limit_timeout(timeout, context.get_elapsed()) : timeout);
}

net::Task<AttemptExecutor::Settlement> AttemptExecutor::settle(ActiveAttempt& attempt) {
  const AttemptResult& result = attempt.upstream->get_result();
  const CompletedAttempt completed{context,          subject,           attempt.send,
                                   *attempt.request, attempt.admission, result};
  const ModelSpec& model = *result.target.model;
  AttemptPermit* permit = attempt.admission.permit.get();
  side_effects_ran |=
      may_have_started(result) && context.is_generation() && context.request.get_features().side_effects;
  if (result.failure.kind != FailureClass::ok &&
      (permit != nullptr || !context.model.fallbacks.empty() || !context.model.deployments.empty())) {
    // The steps below may need the estimate, and would compute it on this thread.
    co_await context.run_cpu_task([&] { completed.estimate_input(); });
  }
  const recovery::Charge charge = compute_attempt_charge(completed);
  // Stored before the reservation settles, so that a call that waits for it finds the count.
  if (result.has_answer() && result.reply.usage && !charge.is_estimated && !charge.is_clamped &&
      has_useful_count(context, completed.request, model, result.reply)) {
    co_await store_input_counts(context, completed.request, model, result.reply);
  }
  Settlement settlement{make_attempt_record(completed, charge), charge.usage};
  settlement.observed_usage.output = charge.observed_output;
  settlement.row.attempt_number = ++row_count_;
  record_observations(completed, charge, settlement.row);
  if (recovery::ContinuationMerger* merger = attempt.upstream->get_receiver().get_merger()) {
    merger->add_usage(charge.observed_output);
  }
  if (permit != nullptr) {
    permit->settle(result, charge.usage, settlement.row.cost.value_or(Money{}));
  }
  co_return settlement;
}

void AttemptExecutor::record_observations(const CompletedAttempt& completed, const recovery::Charge& charge,
                                          const AttemptRecord& row) {
  constexpr std::size_t max_sample_size = std::size_t{512} << 10;
  ModelObservationCache& observations = context.gateway.observations;
  const Action& send = completed.send;
  const ModelSpec& model = *send.target.model;
  const Failure& failure = completed.result.failure;
  // No chat model has a smaller window, so such a figure describes something else.
  constexpr Tokens min_plausible_window{256};
  if (failure.context_window >= min_plausible_window) {
    observations.record_context_window(context.caller, model, *failure.context_window);
  }
  if (charge.account_factor && get_lowest_limit(*context.gateway.settings, context.caller)) {
    observations.record_account_factor(context.caller, send.target, *charge.account_factor);
  }
  if (!row.has_exact_input() || !context.is_generation() || !completed.result.has_answer()) {
    return;
  }
  observations.record_accepted_input(context.caller, model, row.sent_tokens + row.billed_usage.output);
  if (send.resumes || failure.kind != FailureClass::ok) {
    return;
  }
  if (compactor.get_request(send.compacted).get_body().size() <= max_sample_size &&
      !context.request.get_features().hosted_tools && !context.request.get_features().provider_state &&
      observations.try_acquire_sample()) {
    observations.record_token_count(model, compactor.estimate_input(send.compacted), row.sent_tokens);
  }
}

}  // namespace tsugi::gateway
