// Event handlers of `Machine`, and the preconditions of every repair.

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "recovery/machine.hpp"

namespace tsugi::recovery {

Machine::Machine(const Policy& policy, const Brief& brief, Subject& subject, Jitter jitter)
    : policy_(policy),
      brief_(brief),
      subject_(subject),
      jitter_(std::move(jitter)),
      allowed_(brief.allowed & brief.model->repairs),
      deadline_(brief.deadline.value_or(policy.deadline)),
      opening_(brief.opening_model != nullptr ? Opening::offered : Opening::none),
      max_tokens_(brief.max_tokens),
      required_output_tokens_(brief.max_tokens) {}

Action Machine::start(bool compacted) {
  compacted_ = compacted;
  if (!brief_.model->deployments.empty()) {
    init_candidates();
  }
  if (opening_ == Opening::offered) {
    opening_target_ = get_initial_target(*order_targets(*brief_.opening_model, {}).front());
  }
  return commit(
      {.target = candidates_.empty() ? get_initial_target(*brief_.model) : candidates_.front().target,
       .compacted = compacted_,
       .budget = max_tokens_,
       .min_output_tokens = get_min_capped_output()});
}

const Action& Machine::commit(Action action) {
  const bool has_other_target =
      candidates_.empty()
          ? brief_.allows_fallbacks && !brief_.model->fallbacks.empty()
          : std::ranges::any_of(candidates_, [&](const CandidateState& other) {
              return !other.was_tried && !other.is_excluded && other.target.model != action.target.model;
            });
  if (has_other_target && is_repair_allowed(Repair::switch_model) && !brief_.has_side_effects) {
    action.failover_deadline = deadline_;
  }
  return last_action_ = std::move(action);
}

std::optional<Action> Machine::get_opening_action() const {
  if (opening_ != Opening::offered) {
    return std::nullopt;
  }
  // A pinned call gets one attempt, so it cannot risk a stale connection.
  return Action{
      .target = opening_target_,
      .budget = max_tokens_ ? min_optional(max_tokens_, opening_target_.model->max_output) : std::nullopt,
      .min_output_tokens = get_min_capped_output(),
      .needs_new_connection = true};
}

Action Machine::on(SlotGranted /*event*/) {
  last_action_ = get_opening_action().value();
  opening_ = Opening::pinned;
  return last_action_;
}

bool Machine::end_opening() {
  const bool is_pinned = opening_ == Opening::pinned;
  opening_ = was_pinned() ? Opening::ended : Opening::none;
  return is_pinned;
}

Action Machine::decide(const std::function<Action()>& select) {
  // The requested model gets at least one attempt after a pinned call.
  if (attempts_ + open_hedges_ >= policy_.max_attempts && attempts_ > pinned_attempts_) {
    return make_finish(fmt::format("max_attempts ({}) reached", attempts_));
  }
  if (elapsed_ > deadline_) {
    return make_finish("the deadline has passed");
  }
  Action action = select();
  const bool is_identical_retry = action.repair == Repair::wait && action.target == last_action_.target;
  if (side_effects_ran_ && action.kind != Action::Kind::finish && !is_identical_retry) {
    return make_finish("tools with side effects may have run");
  }
  return commit(std::move(action));
}

/// Repeats an action that was already allowed, so no limit applies and no attempt is counted.
Action Machine::retry_stale_connection(const Outcome& outcome) {
  Action retry = last_action_;
  if (outcome.spend_capped_tokens && retry.target.model->provider->idempotent) {
    // The provider recognizes only an identical request.
    retry.budget = outcome.spend_capped_tokens;
    retry.min_output_tokens.reset();
  }
  retry.repair = Repair::wait;
  retry.reason = "the pooled connection was stale; retrying immediately on a new one";
  retry.wait = {};
  retry.needs_new_connection = true;
  retry.leaves_opening = retry.replaces_client_result = false;
  return retry;
}

Action Machine::on(ClientDisconnected /*event*/) {
  return {.kind = Action::Kind::finish,
          .reason = "the client disconnected",
          .ending = Ending::client_disconnected};
}

Action Machine::on(const Outcome& outcome) {
  const bool is_pinned = end_opening();
  end_hedging();
  if (outcome.source == ErrorSource::stale_connection) {
    return retry_stale_connection(outcome);
  }
  ++attempts_;
  if (outcome.failure.kind == FailureClass::ok) {
    return {.kind = Action::Kind::finish};
  }
  if (is_pinned) {
    ++pinned_attempts_;
    return handle_pinned_failure(outcome);
  }
  record_outcome(outcome);
  const bool replaces_result = update_client_result(outcome);
  const std::optional<std::string> stop_reason = find_stop_reason(outcome);
  Action action = stop_reason ? make_finish(*stop_reason) : decide([&] { return select_action(outcome); });
  action.replaces_client_result = replaces_result;
  return action;
}

Action Machine::on(const AdmissionRejected& event) {
  const bool is_pinned = end_opening();
  if (event.rejection.cause == AdmissionRejection::Cause::spend_limit) {
    return {.kind = Action::Kind::finish,
            .reason = has_answer_ ? "the remaining spend limit is too low to complete the reply" : "",
            .ending = has_answer_ ? Ending::truncated : Ending::blocked,
            .replaces_client_result = !has_answer_};
  }
  if (is_pinned) {
    return handle_pinned_failure({.failure = {.kind = event.rejection.kind}, .elapsed = event.elapsed});
  }
  init_candidates();
  elapsed_ = event.elapsed;
  kind_ = event.rejection.kind;
  CandidateState& candidate = get_current_candidate();
  candidate.was_tried = true;
  candidate.not_before = elapsed_ + event.rejection.retry_after;
  // An earlier provider error for this request takes precedence over the rejection.
  const bool replaces_result =
      !has_answer_ && is_on_requested_model() && std::ranges::max(candidate.failure_counts) == 0;
  Action action = decide([&] { return handle_rejection(event.rejection); });
  action.replaces_client_result = replaces_result;
  return action;
}

Action Machine::on(const Compacted& result) {
  elapsed_ = result.elapsed;
  return decide([&] { return handle_compaction(result); });
}

Action Machine::handle_compaction(const Compacted& result) {
  const bool was_stripping = last_action_.repair == Repair::strip_thinking;
  if (result.error && was_stripping) {
    return is_on_requested_model() ? make_finish(result.error->message)
                                   : exclude_model(result.error->message);
  }
  if (result.error) {
    return fail_over_on_overflow(result.error->message);
  }
  compacted_ = edited_ = true;
  counted_input_[1].reset();
  if (std::exchange(get_current_candidate().lower_bound_probes, 0) > 0) {
    max_tokens_ = min_optional(required_output_tokens_, get_current_candidate().output_limit);
  }
  if (was_stripping) {
    return make_send(Repair::strip_thinking, "a signature was rejected; retrying without earlier thinking");
  }
  return make_send(Repair::compact,
                   fmt::format("compacted the history from about {} to {} tokens",
                               to_string(result.tokens_before), to_string(result.tokens_after)));
}

UpstreamTarget Machine::get_initial_target(const ModelSpec& model) const {
  return {.model = &model,
          .key_index = brief_.affinity % std::max<std::size_t>(model.provider->keys.size(), 1)};
}

void Machine::init_candidates() {
  if (candidates_.empty()) {
    const std::size_t model_count = 1 + (brief_.allows_fallbacks ? brief_.model->fallbacks.size() : 0);
    for (std::size_t index = 0; index < model_count; ++index) {
      const ModelSpec& model = index == 0 ? *brief_.model : *brief_.model->fallbacks[index - 1];
      for (const ModelSpec* deployment :
           order_targets(model, index == 0 ? brief_.deployments : DeploymentConstraints{})) {
        candidates_.push_back({.target = get_initial_target(*deployment),
                               .model_index = index,
                               .context_window = subject_.get_context_window(*deployment),
                               .output_limit = deployment->max_output});
      }
    }
  }
}

std::vector<const ModelSpec*> Machine::order_targets(const ModelSpec& model,
                                                     const DeploymentConstraints& constraints) {
  return order_deployments(model, brief_.affinity, constraints, [this](const ModelSpec& deployment) {
    return subject_.get_health(get_initial_target(deployment));
  });
}

void Machine::record_outcome(const Outcome& outcome) {
  init_candidates();
  const Failure& failure = outcome.failure;
  elapsed_ = outcome.elapsed;
  kind_ = failure.kind;
  side_effects_ran_ = outcome.side_effects_ran;
  is_isolated_failure_ = outcome.is_isolated;
  if (side_effects_ran_ && outcome.spend_capped_tokens) {
    // The retry must be identical to what was sent.
    max_tokens_ = outcome.spend_capped_tokens;
  }
  output_billed_ += outcome.output_tokens;
  if (const auto input_count = failure.input_tokens ? failure.input_tokens : outcome.input_tokens) {
    counted_input_[compacted_ ? 1 : 0] = input_count;
  }
  CandidateState& candidate = get_current_candidate();
  candidate.was_tried = true;
  ++candidate.failure_counts[static_cast<std::size_t>(kind_)];
  candidate.context_window = failure.context_window ? failure.context_window : candidate.context_window;
  candidate.output_limit = min_optional(candidate.output_limit, failure.output_limit);
  if (failure.retry_after) {
    candidate.not_before = elapsed_ + *failure.retry_after;
  }
}

bool Machine::update_client_result(const Outcome& outcome) {
  if (outcome.made_progress() || outcome.has_answer) {
    has_answer_ = outcome.has_answer;
    return true;
  }
  // A failure on a fallback, or one that an edit may have caused, is not attributed to the request.
  const bool caused_by_edit = (edited_ || resuming_) && (kind_ == FailureClass::invalid_request ||
                                                         kind_ == FailureClass::context_too_long ||
                                                         kind_ == FailureClass::output_budget_too_large);
  return !has_answer_ && is_on_requested_model() && !caused_by_edit;
}

bool Machine::can_strip_thinking(const Failure& failure) const {
  return failure.bad_signature && is_repair_allowed(Repair::strip_thinking) && !stripped_thinking_;
}

std::optional<std::string> Machine::find_stop_reason(const Outcome& outcome) {
  using enum FailureClass;
  // A fallback may reject what the requested model accepts, so its 400 is not a caller error.
  if ((kind_ == invalid_request && !can_strip_thinking(outcome.failure) && is_on_requested_model()) ||
      kind_ == content_blocked) {
    return "no repair applies to this failure class";
  }
  if (outcome.is_output_sent() && outcome.resume_error) {
    return std::string(*outcome.resume_error);
  }
  if (outcome.progress == OutputProgress::sent && kind_ != output_truncated &&
      !is_repair_allowed(Repair::resume)) {
    return "resuming is not allowed";
  }
  resuming_ |= outcome.is_output_sent();
  if (resuming_ && get_remaining_output_tokens() < min_continuation) {
    return format_output_limit_reason();
  }
  return std::nullopt;
}

Action Machine::select_action(const Outcome& outcome) {
  using enum FailureClass;
  if (side_effects_ran_) {
    return handle_side_effects(outcome);
  }
  if (outcome.continuation == ContinuationStatus::rejected) {
    return std::exchange(get_current_candidate().continuation_rejected, true)
               ? exclude_model("the continuation did not match the sent text twice")
               : make_send(Repair::resume, "the continuation did not match the sent text; retrying once");
  }
  switch (kind_) {
    case invalid_request:
      if (!can_strip_thinking(outcome.failure)) {
        return exclude_model(
            fmt::format("{} rejected the request", get_current_candidate().target.model->name));
      }
      stripped_thinking_ = true;
      return {.kind = Action::Kind::compact,
              .repair = Repair::strip_thinking,
              .target = get_current_candidate().target,
              .compacted = compacted_,
              .resumes = resuming_};
    case timeout:
      return handle_timeout(outcome.failure);
    case quota_exhausted:
    case auth:
    case model_unavailable:
      return handle_permanent_failure(outcome.failure);
    case context_too_long:
      return handle_context_overflow(outcome.failure);
    case output_budget_too_large:
      return handle_output_limit_error(outcome.failure);
    case output_truncated:
      return outcome.spend_capped_tokens && outcome.output_tokens > *outcome.spend_capped_tokens / 2
                 ? handle_spend_truncation(outcome, *outcome.spend_capped_tokens)
                 : handle_truncation(outcome);
    default:
      return handle_transient_failure(outcome);
  }
}

Action Machine::handle_pinned_failure(const Outcome& outcome) {
  kind_ = outcome.failure.kind;
  const bool text_truncated = kind_ == FailureClass::output_truncated && outcome.made_progress();
  const bool timed_out = kind_ == FailureClass::timeout || outcome.timed_out;
  if (outcome.is_output_sent() || text_truncated || timed_out || outcome.side_effects_ran ||
      outcome.elapsed > deadline_) {
    has_answer_ = outcome.has_answer;
    return make_finish("a pinned call is not repaired");
  }
  return decide([&] {
    Action action = start(compacted_);
    action.repair = Repair::switch_model;
    action.reason =
        fmt::format("the pinned call failed before any output; switching to {}", brief_.model->name);
    action.leaves_opening = true;
    return action;
  });
}

Action Machine::make_send(std::optional<Repair> repair, std::string reason, Duration wait) {
  return {.repair = repair,
          .reason = std::move(reason) + std::exchange(skip_reasons_, {}),
          .target = get_current_candidate().target,
          .compacted = compacted_,
          .resumes = resuming_,
          .wait = wait,
          .budget = resuming_ ? get_resume_max_tokens() : max_tokens_,
          .min_output_tokens = get_min_capped_output()};
}

Action Machine::make_finish(std::string_view reason) {
  const bool is_partial = has_answer_ && kind_ != FailureClass::content_blocked;
  return {.kind = Action::Kind::finish,
          .reason = std::string(reason) + std::exchange(skip_reasons_, {}),
          .ending = is_partial ? Ending::truncated : Ending::failed};
}

}  // namespace tsugi::recovery
