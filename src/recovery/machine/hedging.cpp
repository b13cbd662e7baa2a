// Attempts that run concurrently with an overdue one.

#include <algorithm>

#include <fmt/format.h>

#include "recovery/machine.hpp"

namespace tsugi::recovery {

std::optional<Action> Machine::on(const Overdue& event) {
  constexpr int max_hedges = 3;
  if (!is_repair_allowed(Repair::hedge) || brief_.has_side_effects || opening_ == Opening::pinned ||
      hedge_count_ + open_hedges_ >= max_hedges ||
      (event.stalled_output && !is_repair_allowed(Repair::resume))) {
    return std::nullopt;
  }
  init_candidates();
  elapsed_ = event.elapsed;
  CandidateState* target = select_hedge_target(event);
  if (target == nullptr) {
    return std::nullopt;
  }
  // The hedge is the action that would follow if the overdue attempt had ended, so a copy computes it.
  Machine next = *this;
  ++next.attempts_;
  next.skip_reasons_.clear();
  next.output_billed_ += event.stalled_output.value_or(Tokens{});
  next.resuming_ |= event.stalled_output.has_value();
  next.select_candidate(next.find_candidate(target->target));
  Action hedge = next.decide([&] {
    return next.make_send(Repair::hedge,
                          fmt::format("hedging on {}", format_target_name(*target->target.model)));
  });
  if (hedge.kind != Action::Kind::send ||
      (next.resuming_ && next.get_remaining_output_tokens() < min_continuation)) {
    return std::nullopt;
  }
  // A hedge that must wait, or that a spend limit would truncate, is not worth sending.
  hedge.waits_for_spend = false;
  hedge.hedge_number = next.attempts_ + open_hedges_;
  hedge.min_output_tokens.reset();
  target->is_hedged = true;
  ++open_hedges_;
  return hedge;
}

Machine::CandidateState* Machine::select_hedge_target(const Overdue& event) {
  CandidateState& current = get_current_candidate();
  const auto find_other = [&](bool is_same_model) -> CandidateState* {
    const auto it = std::ranges::find_if(candidates_, [&](CandidateState& other) {
      return &other != &current && (other.model_index == current.model_index) == is_same_model &&
             !other.is_excluded && !other.is_hedged && other.not_before <= elapsed_ &&
             check_compatibility(other) && fits_context_window(other, WindowRequirement::current_history);
    });
    return it == candidates_.end() ? nullptr : &*it;
  };
  // An earlier hedge is silent too, or nothing shows that this model is normally faster.
  const bool prefers_fallback = hedge_count_ + open_hedges_ > 0 || !event.has_history;
  const bool prefers_same =
      !prefers_fallback && !event.stalled_output && !event.is_degraded && !current.is_hedged;
  if (is_repair_allowed(Repair::switch_model)) {
    if (CandidateState* target = find_other(!prefers_fallback)) {
      return target;
    }
    if (CandidateState* target = prefers_same ? nullptr : find_other(prefers_fallback)) {
      return target;
    }
  }
  return event.is_degraded || current.not_before > elapsed_ ? nullptr : &current;
}

void Machine::on(const HedgeEnded& event) {
  --open_hedges_;
  attempts_ += event.was_sent ? 1 : 0;
  hedge_count_ += event.was_sent ? 1 : 0;
  // Admission control is not asked again at once.
  const Duration delay = event.failure ? event.failure->retry_after.value_or(Duration{}) : Duration{};
  CandidateState& candidate = find_candidate(event.target);
  candidate.not_before = std::max(
      candidate.not_before, event.elapsed + (event.was_sent ? delay : std::max(delay, policy_.backoff)));
  if (event.failure && &candidate != &get_current_candidate()) {
    using enum FailureClass;
    const FailureClass kind = event.failure->kind;
    candidate.is_excluded |=
        kind == quota_exhausted || kind == auth || kind == model_unavailable || kind == invalid_request;
  }
}

Action Machine::on(const HedgeWon& event) {
  end_opening();
  end_hedging();
  --open_hedges_;
  ++attempts_;
  elapsed_ = event.elapsed;
  output_billed_ += event.output_tokens;
  resuming_ |= event.hedge.resumes;
  get_current_candidate().was_tried = true;
  ++get_current_candidate().transient_failures;
  Action action = event.hedge;
  action.replaces_client_result = !has_answer_ && is_on_requested_model();
  select_candidate(find_candidate(action.target));
  return commit(std::move(action));
}

Machine::CandidateState& Machine::find_candidate(UpstreamTarget target) {
  return *std::ranges::find(candidates_, target.model,
                            [](const CandidateState& candidate) { return candidate.target.model; });
}

void Machine::end_hedging() {
  hedge_count_ = 0;
  for (CandidateState& candidate : candidates_) {
    candidate.is_hedged = false;
  }
}

}  // namespace tsugi::recovery
