// Repairs that change a request's history or max output tokens.

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "recovery/machine.hpp"

namespace tsugi::recovery {
namespace {

/// Regeneration requires at least 1.5 times `exhausted_tokens` to justify its cost.
void raise_min_output(Action& action, Tokens exhausted_tokens) {
  if (action.min_output_tokens) {
    action.min_output_tokens = std::max(*action.min_output_tokens, exhausted_tokens * 3 / 2);
  }
}

}  // namespace

Action Machine::handle_context_overflow(const Failure& failure) {
  std::optional<Action> action = failure.input_is_lower_bound ? probe_lower_max_tokens() : std::nullopt;
  if (action) {
    return *action;
  }
  std::optional<Tokens> limit = failure.limit == SizeLimit::context_window
                                    ? get_current_candidate().context_window
                                    : failure.token_rate_limit;
  if (failure.limit == SizeLimit::per_minute) {
    action = rotate_key();
    action = action ? action : switch_model("the request exceeds the per-minute token limit");
  } else if (failure.limit == SizeLimit::context_window &&
             has_untried_deployment(WindowRequirement::larger_window)) {
    action = switch_model("another deployment has a larger context window", WindowRequirement::larger_window);
  } else if (policy_.prefer_larger_window && failure.limit == SizeLimit::context_window) {
    action = switch_model("prefer_larger_window is set", WindowRequirement::full_history_only);
  }
  action = action ? action : try_compaction(limit, failure.limit);
  if (action) {
    return *action;
  }
  return fail_over_on_overflow(is_repair_allowed(Repair::compact) ? "the compaction limit is reached"
                                                                  : "compaction is not allowed");
}

std::optional<Action> Machine::probe_lower_max_tokens() {
  CandidateState& candidate = get_current_candidate();
  const int max_probes = policy_.retry_limits[FailureClass::output_budget_too_large];
  if (!max_tokens_ || !candidate.context_window || !is_repair_allowed(Repair::lower_budget) ||
      candidate.lower_bound_probes >= max_probes) {
    return std::nullopt;
  }
  const Tokens min_tokens = get_min_output(*candidate.context_window);
  // The estimate can be a third too high, and a rejected call is not billed.
  if (*max_tokens_ <= min_tokens ||
      get_input_tokens(candidate, compacted_) * 2 / 3 > *candidate.context_window) {
    return std::nullopt;
  }
  const Tokens estimated_max = *get_max_output(candidate, compacted_);
  Tokens max_tokens = min_tokens;
  if (++candidate.lower_bound_probes < max_probes) {
    const bool uses_estimate = estimated_max >= min_tokens && estimated_max < *max_tokens_;
    const Tokens step = candidate.lower_bound_probes == 1 ? *max_tokens_ / 2 : *max_tokens_ / 4;
    max_tokens = std::max(uses_estimate ? estimated_max : step, min_tokens);
  }
  return send_lower_max_tokens(max_tokens);
}

Action Machine::send_lower_max_tokens(Tokens max_tokens) {
  max_tokens_ = max_tokens;
  edited_ = true;
  return make_send(Repair::lower_budget,
                   fmt::format("lowering max output tokens to {}", to_string(max_tokens)));
}

Action Machine::handle_output_limit_error(const Failure& failure) {
  if (failure.input_is_lower_bound) {
    return handle_context_overflow(failure);
  }
  std::optional<Tokens> max_output = get_max_output(get_current_candidate(), compacted_);
  // The provider objects to the output limit alone. If the context window is full too, it will say so.
  if (failure.output_limit && !failure.context_window && max_output < get_min_useful_output()) {
    max_output = get_current_candidate().output_limit;
  }
  // Halve `max_tokens_` if no lower limit is known.
  if (max_tokens_ && !(max_output && *max_output < *max_tokens_)) {
    max_output = *max_tokens_ / 2;
  }
  const bool is_context_full = max_output < get_min_useful_output() && !failure.output_limit;
  if (max_output && (is_context_full || (!is_within_retry_limit() && !failure.output_limit))) {
    if (auto action = try_compaction(get_current_candidate().context_window)) {
      return *action;
    }
  }
  if (max_output > Tokens{} && is_repair_allowed(Repair::lower_budget) && is_within_retry_limit() &&
      !(is_context_full && max_output < Tokens{16})) {
    return send_lower_max_tokens(*max_output);
  }
  return fail_over_on_overflow("max output tokens cannot be lowered enough");
}

Action Machine::handle_truncation(const Outcome& outcome) {
  if (brief_.max_tokens && *brief_.max_tokens < policy_.intentional_cap_threshold) {
    return make_finish(fmt::format("max output tokens is below deliberate_cap ({})",
                                   to_string(policy_.intentional_cap_threshold)));
  }
  if (outcome.continuation == ContinuationStatus::repetitive) {
    return make_finish("the output is in a repetition loop");
  }
  if (!is_within_retry_limit()) {
    return make_finish("recovery.budgets is exhausted for this class");
  }
  // Without `max_tokens_` the server used its default, which can be raised only to a known limit.
  const Tokens used_tokens = max_tokens_.value_or(outcome.output_tokens);
  const std::optional<Tokens> model_max = get_max_output(get_current_candidate(), compacted_);
  const Tokens max_output = *min_optional(get_remaining_output_tokens(), model_max);
  const bool can_raise = is_repair_allowed(Repair::raise_budget) &&
                         (max_tokens_ || get_current_candidate().output_limit) && max_output > used_tokens;
  // Compaction can free tokens, unless the reply itself fills the context window.
  const bool fills_context = get_current_candidate().context_window &&
                             outcome.output_tokens > *get_current_candidate().context_window / 2 &&
                             model_max < outcome.output_tokens + min_continuation;
  const bool can_continue = !fills_context && is_repair_allowed(Repair::continue_output) &&
                            outcome.ends_in_new_text() && !outcome.resume_error &&
                            max_output >= min_continuation;
  if (can_continue && (resuming_ || !can_raise)) {
    resuming_ = true;
    max_tokens_ = max_tokens_ ? min_optional(max_tokens_, max_output) : std::nullopt;
    return make_send(Repair::continue_output, fmt::format("the reply was truncated at {} tokens; continuing",
                                                          to_string(outcome.output_tokens)));
  }
  if (can_raise && (!resuming_ || !outcome.ends_in_new_text())) {
    max_tokens_ = required_output_tokens_ =
        std::min(std::max(used_tokens * 2, policy_.intentional_cap_threshold), max_output);
    edited_ = true;
    Action action = make_send(Repair::raise_budget,
                              fmt::format("truncated at {} tokens; raising the limit to {}",
                                          to_string(outcome.output_tokens), to_string(*max_tokens_)));
    raise_min_output(action, used_tokens);
    return action;
  }
  if (get_remaining_output_tokens() <= used_tokens) {
    return make_finish(format_output_limit_reason());
  }
  const bool is_limited_by_window = model_max && model_max != get_current_candidate().output_limit;
  if (is_limited_by_window && (resuming_ ? !outcome.resume_error && is_repair_allowed(Repair::continue_output)
                                         : is_repair_allowed(Repair::raise_budget))) {
    auto action = switch_model("the reply filled the context window", WindowRequirement::larger_window);
    action = action || fills_context ? action : try_compaction(get_current_candidate().context_window);
    if (action) {
      return *action;
    }
  }
  return make_finish(is_repair_allowed(Repair::raise_budget)
                         ? "the reply can be neither regenerated nor continued"
                         : "raise_budget is not allowed");
}

Action Machine::handle_spend_truncation(const Outcome& outcome, Tokens capped_tokens) {
  const std::string cause =
      fmt::format("the spend limit truncated the reply at {} tokens", to_string(capped_tokens));
  if (outcome.continuation == ContinuationStatus::repetitive || !is_within_retry_limit() ||
      get_remaining_output_tokens() < min_continuation) {
    return make_finish(cause);
  }
  Action action;
  if (is_repair_allowed(Repair::continue_output) && outcome.ends_in_new_text() && !outcome.resume_error) {
    resuming_ = true;
    action = make_send(Repair::continue_output, cause + "; continuing");
  } else if (is_repair_allowed(Repair::raise_budget) && (!resuming_ || !outcome.ends_in_new_text())) {
    action = make_send(Repair::raise_budget, cause + "; regenerating");
    raise_min_output(action, capped_tokens);
  } else {
    return make_finish(cause);
  }
  action.waits_for_spend = false;
  return action;
}

std::optional<Action> Machine::try_compaction(std::optional<Tokens> size, SizeLimit limit) {
  if (!is_repair_allowed(Repair::compact) ||
      get_current_candidate().compaction_count++ >= policy_.retry_limits[FailureClass::context_too_long]) {
    return std::nullopt;
  }
  return Action{
      .kind = Action::Kind::compact,
      .repair = Repair::compact,
      .reason = "the history exceeds the input limit; summarizing old messages",
      .target = get_current_candidate().target,
      .compacted = compacted_,
      .resumes = resuming_,
      .goal = {.limit = limit,
               .max_input_tokens = size ? std::optional{get_compaction_target(*size)} : std::nullopt,
               .input_tokens = counted_input_[compacted_ ? 1 : 0]}};
}

Action Machine::fail_over_on_overflow(std::string_view reason) {
  get_current_candidate().is_excluded = true;
  auto action = switch_model(reason, WindowRequirement::full_history);
  action = action ? action : switch_back(reason);
  return action ? *action : make_finish(reason);
}

Tokens Machine::get_compaction_target(Tokens context_window) const {
  const std::optional<Tokens> max_tokens =
      candidates_[current_index_].lower_bound_probes > 0 ? required_output_tokens_ : max_tokens_;
  return context_window - std::min(max_tokens.value_or(get_min_useful_output()), context_window / 2);
}

std::optional<Tokens> Machine::get_min_capped_output() const {
  return is_repair_allowed(Repair::lower_budget) ? std::optional{min_spend_capped_tokens} : std::nullopt;
}

Tokens Machine::get_input_tokens(const CandidateState& candidate, bool compacted) {
  const std::optional<Tokens> input_count = counted_input_[compacted ? 1 : 0];
  return input_count ? *input_count : subject_.input_tokens(*candidate.target.model, compacted);
}

std::optional<Tokens> Machine::get_max_output(const CandidateState& candidate, bool compacted) {
  if (!candidate.context_window) {
    return candidate.output_limit;
  }
  // An estimate may be too low, so add a 10% margin.
  const Tokens input = get_input_tokens(candidate, compacted);
  const Tokens margin = counted_input_[compacted ? 1 : 0] ? Tokens{} : input / 10;
  return min_optional(candidate.output_limit,
                      std::max(*candidate.context_window - input - margin, Tokens{1}));
}

Tokens Machine::get_remaining_output_tokens() const {
  return brief_.max_tokens ? (*brief_.max_tokens * policy_.max_output_factor) - output_billed_
                           : max_token_count;
}

std::string Machine::format_output_limit_reason() const {
  return fmt::format("billed output would exceed {}x the caller's max output tokens",
                     policy_.max_output_factor);
}

std::optional<Tokens> Machine::get_resume_max_tokens() const {
  if (brief_.max_tokens && *brief_.max_tokens < policy_.intentional_cap_threshold) {
    // A cap below `deliberate_cap` applies to the complete reply, excluding the repeated suffix.
    return min_optional(max_tokens_,
                        std::max(*brief_.max_tokens - output_billed_, Tokens{}) + min_continuation);
  }
  return max_tokens_ ? min_optional(max_tokens_, get_remaining_output_tokens()) : std::nullopt;
}

Tokens Machine::get_min_useful_output() const {
  return *min_optional(brief_.max_tokens, policy_.intentional_cap_threshold);
}

}  // namespace tsugi::recovery
