// Repairs that delay a request or change its target.

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "recovery/machine.hpp"

namespace tsugi::recovery {

Action Machine::handle_rejection(const AdmissionRejection& rejection) {
  using Cause = AdmissionRejection::Cause;
  if (rejection.cause == Cause::client_limit) {
    return make_finish("client key rate limit reached; fallback does not apply");
  }
  // A cached account error that is about to expire does not rule the model out.
  const bool is_account_error = kind_ == FailureClass::quota_exhausted || kind_ == FailureClass::auth;
  if (is_account_error && (rejection.retry_after > std::chrono::seconds{1} ||
                           get_current_candidate().target.model->provider->uses_caller_key())) {
    return handle_permanent_failure({.kind = kind_});
  }
  const std::string reason =
      fmt::format("{} is temporarily unavailable", get_current_candidate().target.model->name);
  get_current_candidate().was_rejected = true;
  // The request has already waited in the queue of that limit, which covers the whole pool.
  for (CandidateState& candidate : candidates_) {
    candidate.is_excluded |=
        rejection.cause == Cause::model_limit && candidate.model_index == get_current_candidate().model_index;
  }
  std::optional<Action> action;
  if (rejection.cause != Cause::cached_error || is_account_error ||
      rejection.retry_after > policy_.max_retry_after || !is_repair_allowed(Repair::wait) ||
      has_untried_deployment()) {
    action = rejection.cause == Cause::cached_error || rejection.cause == Cause::breaker_open ? rotate_key()
                                                                                              : std::nullopt;
    action = action ? action : switch_model(reason);
  }
  if (action) {
    return *action;
  }
  const auto earliest = std::ranges::min_element(candidates_, {}, [](const CandidateState& candidate) {
    return std::pair{!candidate.is_retry_candidate(), candidate.not_before};
  });
  const CandidateState& best = side_effects_ran_ ? get_current_candidate() : *earliest;
  const Duration wait = add_jitter(std::max(best.not_before - elapsed_, Duration{}));
  if (!best.is_retry_candidate() || !is_repair_allowed(Repair::wait) || elapsed_ + wait >= deadline_) {
    return make_finish("no model is available before the deadline");
  }
  select_candidate(best);
  Action wait_action =
      make_send(Repair::wait, fmt::format("waiting until {} is available", best.target.model->name), wait);
  wait_action.waits_for_admission = true;
  if (!side_effects_ran_ && std::ranges::count_if(candidates_, &CandidateState::is_retry_candidate) > 1) {
    wait_action.max_admission_wait = std::chrono::seconds{3};
  }
  return wait_action;
}

Action Machine::handle_side_effects(const Outcome& outcome) {
  using enum FailureClass;
  const bool is_transient = kind_ == overloaded || kind_ == server_error || kind_ == rate_limited ||
                            kind_ == timeout || kind_ == stream_broken;
  const bool is_safe = outcome.failure.is_retryable &&
                       get_current_candidate().target.model->provider->idempotent && !outcome.has_answer &&
                       !resuming_;
  const auto action = is_transient && is_safe && is_within_retry_limit()
                          ? retry_with_backoff(get_current_candidate())
                          : std::nullopt;
  return action ? *action : make_finish("tools with side effects may have run");
}

Action Machine::handle_transient_failure(const Outcome& outcome) {
  const Failure& failure = outcome.failure;
  if (!failure.is_retryable) {
    return exclude_model(
        fmt::format("{} returned x-should-retry: false", get_current_candidate().target.model->name));
  }
  const std::string& model_name = get_current_candidate().target.model->name;
  if (record_malformed(outcome)) {
    return exclude_model(fmt::format("{} keeps returning a malformed reply", model_name));
  }
  ++get_current_candidate().transient_failures;
  const int failure_count = sum_over_model(get_current_candidate(), &CandidateState::transient_failures);
  std::optional<Action> action;
  const bool is_long_delay = failure.retry_after > policy_.max_retry_after;
  if (kind_ == FailureClass::rate_limited && (is_long_delay || failure_count >= policy_.switch_after)) {
    action = rotate_key();
  }
  if (action) {
    return *action;
  }
  if (has_untried_deployment()) {
    action = switch_model(fmt::format("{} failed", get_current_candidate().target.model->deployment.name));
  } else if (outcome.timed_out) {
    action = switch_model(fmt::format("{} stalled", model_name));
  } else if (is_long_delay) {
    action = switch_model(fmt::format("Retry-After is {}", to_string(*failure.retry_after)));
  } else if (failure_count >= policy_.switch_after) {
    action = switch_model(fmt::format("{} failures on {}", failure_count, model_name));
  }
  if (!action && is_within_retry_limit()) {
    // A continuation is a new request, so it needs a delay only after a rate limit or `Retry-After`.
    const bool is_immediate =
        outcome.made_progress() && kind_ != FailureClass::rate_limited && !failure.retry_after;
    action = is_immediate ? make_send(Repair::resume, "continuing from the sent text")
                          : retry_with_backoff(select_retry_deployment());
  }
  if (action) {
    return *action;
  }
  std::string_view reason = "the retry delay would exceed the deadline";
  if (!is_repair_allowed(Repair::wait) || !is_within_retry_limit()) {
    reason = is_repair_allowed(Repair::wait) ? "recovery.budgets is exhausted for this class"
                                             : "waiting is not allowed";
  }
  return exclude_model(reason);
}

/// A response that still adds text counts half. The limit is higher if the deployment is answering other
/// requests.
bool Machine::record_malformed(const Outcome& outcome) {
  int& score = get_current_candidate().malformed_score;
  score = outcome.is_malformed ? score + (outcome.made_progress() ? 1 : 2) : 0;
  return score >= (outcome.is_isolated ? 12 : 6);
}

Machine::CandidateState& Machine::select_retry_deployment() {
  CandidateState* best = &get_current_candidate();
  const auto get_rank = [this](const CandidateState& candidate) {
    return std::pair{std::max(candidate.not_before, elapsed_), candidate.transient_failures};
  };
  for (CandidateState& other : candidates_) {
    if (other.model_index == best->model_index && other.is_retry_candidate() &&
        get_rank(other) < get_rank(*best)) {
      best = &other;
    }
  }
  select_candidate(*best);
  return *best;
}

int Machine::sum_over_model(const CandidateState& candidate, int CandidateState::* count) const {
  int sum = 0;
  for (const CandidateState& other : candidates_) {
    sum += other.model_index == candidate.model_index ? other.*count : 0;
  }
  return sum;
}

Action Machine::handle_timeout(const Failure& failure) {
  get_current_candidate().may_retry_timeout = failure.is_retryable && is_within_retry_limit();
  auto action = switch_model(fmt::format("{} timed out", get_current_candidate().target.model->name));
  if (!action && get_current_candidate().may_retry_timeout) {
    action = retry_with_backoff(get_current_candidate());
  }
  return action ? *action : exclude_model("no other model is available");
}

Action Machine::handle_permanent_failure(const Failure& failure) {
  const ModelSpec& model = *get_current_candidate().target.model;
  if (failure.kind == FailureClass::auth && model.provider->uses_caller_key()) {
    return make_finish("the provider rejected the caller's API key");
  }
  if (auto action = rotate_key()) {
    return *action;
  }
  return exclude_model(fmt::format("{} is unavailable with this API key", model.name));
}

Action Machine::exclude_model(std::string_view reason) {
  get_current_candidate().is_excluded = true;
  if (side_effects_ran_) {
    return make_finish("tools with side effects may have run");
  }
  auto action = switch_model(reason);
  action = action ? action : switch_back(reason);
  return action ? *action : make_finish(reason);
}

std::optional<Action> Machine::retry_with_backoff(CandidateState& candidate) {
  constexpr int max_doublings = 20;
  constexpr int quick_retries = 2;
  const int retry_count = sum_over_model(candidate, &CandidateState::retry_count);
  // An isolated failure is not an overload that needs time to clear.
  const bool is_quick =
      is_isolated_failure_ && retry_count < quick_retries && kind_ != FailureClass::rate_limited;
  const Duration step =
      std::min(policy_.max_backoff, policy_.backoff * (1 << std::min(retry_count, max_doublings))) /
      (is_quick ? 10 : 1);
  const auto backoff = std::chrono::ceil<Duration>(step * (0.5 + (0.5 * jitter_())));
  const Duration server_delay = add_jitter(candidate.not_before - elapsed_);
  const Duration wait = std::max(backoff, server_delay);
  if (!is_repair_allowed(Repair::wait) || elapsed_ + wait > deadline_) {
    return std::nullopt;
  }
  ++candidate.retry_count;
  return make_send(
      Repair::wait,
      fmt::format("waiting {}{}", to_string(wait), server_delay > backoff ? " (Retry-After)" : ""), wait);
}

Duration Machine::add_jitter(Duration wait) {
  return wait + std::chrono::floor<Duration>(std::min(wait / 10, policy_.backoff) * (1 - jitter_()));
}

void Machine::select_candidate(const CandidateState& candidate) {
  const CandidateState& previous = get_current_candidate();
  current_index_ = static_cast<std::size_t>(&candidate - candidates_.data());
  if (candidate.model_index == previous.model_index && candidate.context_window == previous.context_window) {
    max_tokens_ = max_tokens_ && &candidate != &previous ? min_optional(max_tokens_, candidate.output_limit)
                                                         : max_tokens_;
    return;
  }
  std::optional<Tokens> max_output =
      required_output_tokens_ ? get_max_output(candidate, compacted_) : std::nullopt;
  if (max_output && candidate.context_window && max_output < get_min_output(*candidate.context_window)) {
    // The provider's token count determines how much to compact, so the history is sent first.
    max_output = min_optional(candidate.output_limit, *candidate.context_window / 2);
  }
  max_tokens_ = min_optional(required_output_tokens_, max_output);
}

std::optional<Action> Machine::rotate_key() {
  CandidateState& candidate = get_current_candidate();
  const std::size_t key_count = candidate.target.model->provider->keys.size();
  if (!is_repair_allowed(Repair::switch_model) || candidate.keys_tried >= key_count) {
    return std::nullopt;
  }
  ++candidate.keys_tried;
  candidate.target.key_index = (candidate.target.key_index + 1) % key_count;
  candidate.not_before = {};
  return make_send(Repair::switch_model, "trying the provider's next key");
}

bool Machine::has_alternative() {
  return has_candidate(true) ||
         (is_repair_allowed(Repair::switch_model) &&
          get_current_candidate().keys_tried < get_current_candidate().target.model->provider->keys.size());
}

bool Machine::has_candidate(bool includes_current_model) {
  init_candidates();
  const CandidateState& current = get_current_candidate();
  return is_repair_allowed(Repair::switch_model) &&
         std::ranges::any_of(candidates_, [&](const CandidateState& other) {
           return &other != &current &&
                  (includes_current_model || other.model_index != current.model_index) && !other.was_tried &&
                  !other.is_excluded &&
                  (other.model_index == 0 || subject_.misfit(*other.target.model).empty()) &&
                  (fits_context_window(other, WindowRequirement::current_history) ||
                   fits_after_compaction(other));
         });
}

bool Machine::has_untried_deployment(WindowRequirement requirement) {
  return is_repair_allowed(Repair::switch_model) &&
         std::ranges::any_of(candidates_, [&](CandidateState& other) {
           return other.model_index == get_current_candidate().model_index && !other.was_tried &&
                  !other.is_excluded && check_compatibility(other) && fits_context_window(other, requirement);
         });
}

bool Machine::check_compatibility(CandidateState& candidate) {
  // `Brief::deployments` has already excluded those of the requested model that cannot serve it.
  const std::string incompatibility =
      candidate.model_index == 0 ? "" : subject_.misfit(*candidate.target.model);
  if (!incompatibility.empty()) {
    candidate.is_excluded = true;
    record_skip(candidate, incompatibility);
  }
  return incompatibility.empty();
}

std::optional<Action> Machine::switch_model(std::string_view reason, WindowRequirement requirement) {
  if (!is_repair_allowed(Repair::switch_model)) {
    return std::nullopt;
  }

  std::vector<CandidateState*> too_small;
  CandidateState* selected = nullptr;
  // A large pool must not use up the attempts or the time that a fallback needs.
  const bool leaves_pool = (attempts_ + 2 >= policy_.max_attempts ||
                            (kind_ == FailureClass::timeout && elapsed_ * 2 > deadline_)) &&
                           has_untried_deployment() && has_fallback();
  for (CandidateState& candidate : candidates_) {
    if (candidate.was_tried || candidate.is_excluded ||
        (leaves_pool && candidate.model_index == get_current_candidate().model_index) ||
        !check_compatibility(candidate)) {
      continue;
    }
    if (fits_context_window(candidate, requirement)) {
      selected = &candidate;
      break;
    }
    too_small.push_back(&candidate);
  }
  const bool needs_compaction = selected == nullptr;
  for (CandidateState* candidate : too_small) {
    if (selected == nullptr && requirement < WindowRequirement::full_history_only &&
        fits_after_compaction(*candidate)) {
      selected = candidate;
    } else if (candidate->context_window && (!needs_compaction || selected == nullptr)) {
      record_skip(*candidate,
                  fmt::format("its window of {} tokens is too small", to_string(*candidate->context_window)));
    }
  }
  if (selected == nullptr) {
    return std::nullopt;
  }
  compacted_ = compacted_ && (needs_compaction || requirement == WindowRequirement::current_history ||
                              requirement == WindowRequirement::larger_window);
  select_candidate(*selected);
  return make_send(Repair::switch_model,
                   fmt::format("{}; switching to {}", reason, format_target_name(*selected->target.model)));
}

void Machine::record_skip(CandidateState& candidate, std::string_view reason) {
  if (!std::exchange(candidate.skip_recorded, true)) {
    skip_reasons_ += fmt::format("; skipped {}: {}", format_target_name(*candidate.target.model), reason);
  }
}

std::optional<Action> Machine::switch_back(std::string_view reason) {
  const auto retry_candidate = std::ranges::find_if(candidates_, &CandidateState::is_retry_candidate);
  if (retry_candidate == candidates_.end()) {
    return std::nullopt;
  }
  select_candidate(*retry_candidate);
  auto action = retry_with_backoff(*retry_candidate);
  if (action) {
    action->reason = fmt::format("{}; switching back to {}, {}", reason, retry_candidate->target.model->name,
                                 action->reason);
  }
  return action;
}

bool Machine::fits_context_window(const CandidateState& candidate, WindowRequirement requirement) {
  const CandidateState& current = get_current_candidate();
  if (requirement == WindowRequirement::larger_window && candidate.context_window <= current.context_window) {
    return false;
  }
  const bool uses_full_history =
      requirement == WindowRequirement::full_history || requirement == WindowRequirement::full_history_only;
  // Another deployment of the model is not judged by an estimate.
  if (!candidate.context_window ||
      (requirement == WindowRequirement::current_history && candidate.model_index == current.model_index &&
       candidate.context_window >= current.context_window)) {
    return true;
  }
  const bool is_known_too_small = uses_full_history && kind_ == FailureClass::context_too_long &&
                                  candidate.context_window <= current.context_window;
  return !is_known_too_small && get_input_tokens(candidate, compacted_ && !uses_full_history) +
                                        get_min_output(*candidate.context_window) <=
                                    *candidate.context_window;
}

bool Machine::fits_after_compaction(const CandidateState& candidate) {
  return is_repair_allowed(Repair::compact) && policy_.retry_limits[FailureClass::context_too_long] > 0 &&
         subject_.can_compact(*candidate.target.model, get_compaction_target(*candidate.context_window));
}

}  // namespace tsugi::recovery
