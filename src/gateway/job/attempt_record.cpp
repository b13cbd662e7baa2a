#include "gateway/job/attempt_record.hpp"

#include <spdlog/spdlog.h>

#include "core/text.hpp"
#include "recovery/spend/input_bound.hpp"

namespace tsugi::gateway {
namespace {

/// The gateway's own message for a failure, which contains no provider text.
std::string get_failure_message(const AttemptResult& result) {
  if (result.is_superseded) {
    return "Cancelled, since a concurrent call produced output first.";
  }
  if (const auto* transport = std::get_if<AttemptResult::TransportError>(&result.detail)) {
    return transport->error.message;
  }
  return result.get_rejection() != nullptr ? result.get_rejection()->message : "";
}

void append_sentence(std::string& text, std::string_view sentence) {
  text.append(text.empty() ? "" : " ").append(sentence);
}

}  // namespace

recovery::Charge compute_attempt_charge(const CompletedAttempt& attempt) {
  const RequestContext& context = attempt.context;
  const AttemptResult& result = attempt.result;
  const ModelSpec& model = *result.target.model;
  if (context.kind == CallKind::token_count || !result.may_be_billed) {
    return {.cost = model.price ? std::optional{Money{}} : std::nullopt};
  }
  const AttemptPermit& permit = *attempt.admission.permit;
  const Money reserved = permit.get_reserved();
  const auto estimate_billed_input = [&] {
    // Otherwise a caller could exceed a spend limit by disconnecting before the usage arrives.
    const bool charges_window = reserved > Money{} && model.context_window &&
                                recovery::compute_parsed_input_bound(attempt.request, model).has_linked_file;
    return charges_window ? *model.context_window : attempt.estimate_input() + permit.get_stored_input();
  };
  recovery::Charge charge =
      recovery::compute_charge({.request = attempt.request,
                                .model = model,
                                .reply = result.reply,
                                .max_tokens = result.max_tokens,
                                .is_generation = context.is_generation(),
                                .estimate_input = estimate_billed_input,
                                .unobserved_time = result.unobserved_time,
                                .unread_size = result.reply.stop ? 0 : result.body.size(),
                                .resolve_model = [&](std::string_view id) {
                                  return context.gateway.settings->make_provider_model(*model.provider, id);
                                }});
  if (charge.is_estimated && reserved > Money{} && !result.reply.has_input_count()) {
    // No estimate exceeds the bound.
    charge.cost = charge.is_open_ended ? reserved : std::min(charge.cost.value_or(reserved), reserved);
  }
  return charge;
}

AttemptRecord make_attempt_record(const CompletedAttempt& attempt, const recovery::Charge& charge) {
  using enum AdmissionRejection::Cause;
  const auto& [context, subject, send, request, admission, result] = attempt;
  const AdmissionRejection* rejection = result.get_rejection();
  const dialect::Reply& reply = result.reply;
  const bool cancelled = context.is_cancelled() && !result.has_answer();
  AttemptRecord row{.request = context.id,
                    .parent = context.parent_id,
                    .kind = context.kind,
                    .session = context.caller.session,
                    .client_key = context.caller.key != nullptr ? context.caller.key->name : "",
                    .opening_slot = admission.slot,
                    .requested_model = context.model.name,
                    .used_model = admission.permit || admission.slot > 0 ? result.target.model->name : "",
                    .deployment = admission.permit ? result.target.model->deployment.name : "",
                    .status = result.status,
                    .reason = cancelled ? "" : get_failure_message(result),
                    .latency = result.latency};
  row.start_time = get_wall_time() - row.latency;
  row.traceparent = context.caller.traceparent;
  if (send.compacted && !send.repair) {
    append_sentence(row.reason, "Sent with the compaction that an earlier turn stored.");
  }
  if (admission.permit && admission.permit->get_spend_capped_tokens()) {
    append_sentence(row.reason, fmt::format("The spend limit lowered the output budget to {} tokens.",
                                            to_string(*result.max_tokens)));
  }
  if (charge.is_clamped) {
    append_sentence(row.reason,
                    "The provider reported more usage than the model can produce, so it was clamped.");
  }
  row.billed_usage = charge.usage;
  row.is_billed_estimated = charge.is_estimated || charge.is_clamped;
  row.cost = charge.cost;
  if (!cancelled && !result.is_superseded && (rejection == nullptr || rejection->cause == incompatible)) {
    row.outcome = result.failure.kind;
  }
  if (rejection != nullptr && rejection->cause < spend_limit) {
    context.gateway.metrics.record_rejection(*send.target.model, rejection->cause);
  }
  if (send.repair == Repair::switch_model) {
    context.gateway.metrics.record_switch_result(*send.target.model, row.outcome);
  }
  if (result.status == 0 && !result.is_request_sent) {
    return row;
  }

  const auto reported_input = reply.has_input_count() && !charge.is_clamped ? reply.usage->get_total_input()
                                                                            : result.failure.input_tokens;
  row.sent_tokens = reported_input ? *reported_input : attempt.estimate_input();
  row.is_sent_estimated = !reported_input;
  return row;
}

void record_attempt(const RequestContext& context, AttemptRecord&& row, const recovery::Action& next) {
  row.reason.append(row.reason.empty() || next.reason.empty() ? "" : " Then: ").append(next.reason);
  row.repair = next.repair;
  row.wait = next.wait;
  if (next.kind == recovery::Action::Kind::finish) {
    row.ending = next.ending;
  }
  row.is_repair_cost = context.kind == CallKind::summary || next.repair.has_value();
  if (next.repair == Repair::switch_model) {
    spdlog::warn("{} switches after {}: {}", to_string(row.request),
                 row.outcome ? name(*row.outcome) : "an admission rejection", percent_encode(next.reason));
  }
  context.gateway.metrics.record_attempt(context.model, row, context.get_elapsed());
  context.gateway.ledger.record(std::move(row));
}

void record_lost_hedge(const RequestContext& context, AttemptRecord&& row) {
  row.reason.insert(0, row.reason.empty() ? "A hedge." : "A hedge. ");
  row.repair = Repair::hedge;
  row.is_repair_cost = true;
  context.gateway.metrics.record_attempt(context.model, row, context.get_elapsed());
  context.gateway.ledger.record(std::move(row));
}

}  // namespace tsugi::gateway
