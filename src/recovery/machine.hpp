#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/policy.hpp"
#include "recovery/action.hpp"
#include "recovery/deployment_selector.hpp"

namespace tsugi::recovery {

/// The parameters of a request, known before its first attempt.
struct Brief {
  const ModelSpec* model = nullptr;
  /// The caller's max output tokens.
  std::optional<Tokens> max_tokens;
  RepairSet allowed = RepairSet::get_all();
  /// Overrides `Policy::deadline`.
  std::optional<Duration> deadline;
  /// Requests with the same value start on the same deployment of a pool, and the same API key of a provider.
  std::size_t affinity = 0;
  /// The model of the session opening, if a slot may pin the first call to it.
  const ModelSpec* opening_model = nullptr;
  DeploymentConstraints deployments;
  /// If false, a switch stays within the model's pool.
  bool allows_fallbacks = true;
  /// A call may change state at the provider, so it is neither hedged nor cut short.
  bool has_side_effects = false;
};

/// Request properties that are expensive to compute, and are queried only after a failure.
class Subject {
 public:
  virtual ~Subject() = default;
  /// Estimates the tokens of the original or the compacted history for `model`.
  virtual Tokens input_tokens(const ModelSpec& model, bool compacted) = 0;
  virtual std::optional<Tokens> get_context_window(const ModelSpec& model) { return model.context_window; }
  /// Returns why `model` cannot serve this request, ignoring size. Empty if it is compatible.
  virtual std::string misfit(const ModelSpec& model) = 0;
  /// Whether compaction can bring the history under `max_input_tokens`, as `model` would count it.
  virtual bool can_compact(const ModelSpec& /*model*/, Tokens /*max_input_tokens*/) { return false; }
  /// Queried for each deployment of a pool, before the first attempt.
  virtual DeploymentHealth get_health(UpstreamTarget /*target*/) { return {}; }
};

/// Returns a random value in [0, 1]. The delay is 50% of the backoff step at 0, and 100% at 1.
using Jitter = std::function<double()>;

/// The recovery state machine of one request: maps each event to the next action. It has no socket, clock or
/// random source of its own.
class Machine {
 public:
  /// `policy` and `subject` must outlive it.
  Machine(const Policy& policy, const Brief& brief, Subject& subject, Jitter jitter);

  /// `compacted`: send an earlier turn's compaction instead of the original history.
  Action start(bool compacted = false);
  /// The action that `on(SlotGranted)` would return. Absent unless the next call may be pinned.
  std::optional<Action> get_opening_action() const;
  /// Replaces the action of `start`.
  Action on(SlotGranted event);
  /// After a `send`.
  Action on(const Outcome& outcome);
  /// After a `compact`.
  Action on(const Compacted& result);
  /// After either.
  Action on(const AdmissionRejected& event);
  Action on(ClientDisconnected event);

  /// During a `send`. Returns a second `send` to run concurrently, if one is allowed. `HedgeEnded` or
  /// `HedgeWon` must follow it.
  std::optional<Action> on(const Overdue& event);
  void on(const HedgeEnded& event);
  /// Instead of the `Outcome` of the attempt that lost. Returns the hedge, which becomes the current `send`.
  Action on(const HedgeWon& event);

  int attempts() const { return attempts_; }
  bool was_pinned() const { return opening_ == Opening::pinned || opening_ == Opening::ended; }
  /// Whether an untried, compatible fallback remains.
  bool has_fallback() { return has_candidate(false); }
  /// Like `has_fallback`, but another deployment or API key counts too.
  bool has_alternative();

 private:
  /// Enough tokens to repeat the quoted suffix and add some text.
  static constexpr Tokens min_continuation{32};

  /// The lowest max output tokens that a spend limit may impose.
  static constexpr Tokens min_spend_capped_tokens{1'024};

  /// `ended` follows only `pinned`.
  enum class Opening : std::uint8_t { none, offered, pinned, ended };

  /// Which fallbacks a switch accepts, by their context window.
  enum class WindowRequirement : std::uint8_t {
    /// The current history fits, directly or after compaction.
    current_history,
    /// The original history fits, directly or after compaction.
    full_history,
    /// The original history fits without compaction.
    full_history_only,
    /// The current history fits without compaction, in a larger window than the current one.
    larger_window,
  };

  /// Per-request state of one deployment of a candidate model.
  struct CandidateState {
    UpstreamTarget target;
    /// 0 for the requested model, then the position among its fallbacks.
    std::size_t model_index = 0;
    /// A hedge of the current attempt has used it.
    bool is_hedged = false;
    bool continuation_rejected = false;
    /// Counts consecutive malformed responses.
    int malformed_score = 0;
    bool was_tried = false;
    /// No further attempt uses this model.
    bool is_excluded = false;
    std::size_t keys_tried = 1;
    int transient_failures = 0;
    bool was_rejected = false;
    /// It timed out, and `recovery.budgets.timeout` allows another attempt.
    bool may_retry_timeout = false;
    bool skip_recorded = false;
    int lower_bound_probes = 0;
    int retry_count = 0;
    int compaction_count = 0;
    std::array<int, enum_count<FailureClass>> failure_counts{};
    /// The end of the last `Retry-After` delay.
    Duration not_before{};
    std::optional<Tokens> context_window;
    std::optional<Tokens> output_limit;

    bool is_retry_candidate() const {
      return !is_excluded && (transient_failures > 0 || was_rejected || may_retry_timeout);
    }
  };

  /// Every repair passes through here: returns `select()`, unless the attempt cap, the deadline or side
  /// effects forbid it.
  Action decide(const std::function<Action()>& select);
  /// Returns the reason to finish whatever limits remain.
  std::optional<std::string> find_stop_reason(const Outcome& outcome);
  /// Returns true if the attempt that has just ended was pinned.
  bool end_opening();
  Action retry_stale_connection(const Outcome& outcome);
  bool can_strip_thinking(const Failure& failure) const;
  Action select_action(const Outcome& outcome);
  Action handle_rejection(const AdmissionRejection& rejection);
  Action handle_pinned_failure(const Outcome& outcome);
  Action handle_compaction(const Compacted& result);
  Action handle_side_effects(const Outcome& outcome);
  Action handle_transient_failure(const Outcome& outcome);
  Action handle_timeout(const Failure& failure);
  Action handle_permanent_failure(const Failure& failure);
  /// Excludes the current model, and switches to the next fallback or back to a retry candidate.
  Action exclude_model(std::string_view reason);
  Action handle_context_overflow(const Failure& failure);
  Action handle_output_limit_error(const Failure& failure);
  Action handle_truncation(const Outcome& outcome);
  Action handle_spend_truncation(const Outcome& outcome, Tokens capped_tokens);
  /// Lowers the max output tokens after an error that has only a lower bound for the input. Absent if that
  /// cannot succeed.
  std::optional<Action> probe_lower_max_tokens();
  Action send_lower_max_tokens(Tokens max_tokens);

  std::optional<Action> retry_with_backoff(CandidateState& candidate);
  /// Among the deployments of the current model, returns the one to retry next.
  CandidateState& select_retry_deployment();
  bool has_untried_deployment(WindowRequirement requirement = WindowRequirement::current_history);
  bool has_candidate(bool includes_current_model);
  /// Whether `candidate` can serve the request, ignoring its size. If not, it is excluded.
  bool check_compatibility(CandidateState& candidate);
  /// Returns true once `outcome` repeats a malformed response too often.
  bool record_malformed(const Outcome& outcome);
  CandidateState* select_hedge_target(const Overdue& event);
  CandidateState& find_candidate(UpstreamTarget target);
  void end_hedging();
  /// Adds the parts of a `send` that do not depend on its repair, and remembers it.
  const Action& commit(Action action);
  std::vector<const ModelSpec*> order_targets(const ModelSpec& model,
                                              const DeploymentConstraints& constraints);
  /// Sums `count` over the deployments of the model of `candidate`.
  int sum_over_model(const CandidateState& candidate, int CandidateState::* count) const;
  bool is_on_requested_model() const { return candidates_[current_index_].model_index == 0; }
  /// Lengthens `wait` slightly, so that requests with the same delay do not retry at once.
  Duration add_jitter(Duration wait);
  std::optional<Action> rotate_key();
  /// Selects the first untried fallback that fits, or else the first that fits after compaction.
  std::optional<Action> switch_model(std::string_view reason,
                                     WindowRequirement requirement = WindowRequirement::current_history);
  /// Selects an earlier model that had a transient failure.
  std::optional<Action> switch_back(std::string_view reason);
  std::optional<Action> try_compaction(std::optional<Tokens> size,
                                       SizeLimit limit = SizeLimit::context_window);
  Action fail_over_on_overflow(std::string_view reason);
  bool fits_context_window(const CandidateState& candidate, WindowRequirement requirement);
  bool fits_after_compaction(const CandidateState& candidate);
  void record_skip(CandidateState& candidate, std::string_view reason);

  Action make_send(std::optional<Repair> repair, std::string reason, Duration wait = {});
  Action make_finish(std::string_view reason);
  bool update_client_result(const Outcome& outcome);
  UpstreamTarget get_initial_target(const ModelSpec& model) const;
  void init_candidates();
  /// Makes `candidate` current, and limits `max_tokens_` to what it accepts.
  void select_candidate(const CandidateState& candidate);
  void record_outcome(const Outcome& outcome);

  CandidateState& get_current_candidate() { return candidates_[current_index_]; }
  /// Once side effects may have run, an identical retry is the only repair.
  bool is_repair_allowed(Repair repair) const {
    return allowed_.has(repair) && (!side_effects_ran_ || repair == Repair::wait);
  }
  bool is_within_retry_limit() {
    return get_current_candidate().failure_counts[static_cast<std::size_t>(kind_)] <=
           policy_.retry_limits[kind_];
  }
  Tokens get_input_tokens(const CandidateState& candidate, bool compacted);
  /// The known max output tokens that `candidate` accepts with this input.
  std::optional<Tokens> get_max_output(const CandidateState& candidate, bool compacted);
  Tokens get_min_useful_output() const;
  /// The output tokens to reserve in `context_window`.
  Tokens get_min_output(Tokens context_window) const {
    return std::min(get_min_useful_output(), context_window / 8);
  }
  /// Reserves at most half of `context_window`. A larger `max_tokens_` is lowered if the provider rejects it.
  Tokens get_compaction_target(Tokens context_window) const;
  std::optional<Tokens> get_min_capped_output() const;
  /// The output tokens that later attempts may still bill.
  Tokens get_remaining_output_tokens() const;
  std::string format_output_limit_reason() const;
  std::optional<Tokens> get_resume_max_tokens() const;

  const Policy& policy_;
  Brief brief_;
  Subject& subject_;
  Jitter jitter_;
  RepairSet allowed_;
  Duration deadline_;

  /// The deployments of the requested model, then those of its fallbacks. Without a pool, empty until the
  /// first failure.
  std::vector<CandidateState> candidates_;
  std::size_t current_index_ = 0;
  int attempts_ = 0;
  int pinned_attempts_ = 0;
  /// Hedges of the current attempt: all that were sent, and those still in flight.
  int hedge_count_ = 0;
  int open_hedges_ = 0;
  bool is_isolated_failure_ = false;
  Opening opening_;
  UpstreamTarget opening_target_;
  Action last_action_;
  Duration elapsed_{};
  FailureClass kind_ = FailureClass::ok;
  /// Max output tokens of the latest attempt, and the estimated requirement of the reply.
  std::optional<Tokens> max_tokens_;
  std::optional<Tokens> required_output_tokens_;
  Tokens output_billed_;
  bool compacted_ = false;
  bool edited_ = false;
  bool resuming_ = false;
  bool side_effects_ran_ = false;

  bool stripped_thinking_ = false;

  /// The provider's token counts of the original and the compacted history.
  std::array<std::optional<Tokens>, 2> counted_input_;
  /// An incomplete reply is available.
  bool has_answer_ = false;
  /// Skipped fallbacks, appended to the next `Action::reason`.
  std::string skip_reasons_;
};

}  // namespace tsugi::recovery
