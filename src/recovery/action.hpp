#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "core/admission_rejection.hpp"
#include "core/attempt_record.hpp"
#include "core/failure.hpp"
#include "core/result.hpp"
#include "core/upstream_target.hpp"

namespace tsugi::recovery {

/// What became of the output of a request's attempts.
enum class OutputProgress : std::uint8_t {
  none,
  /// This attempt extended the partial reply, none of which the client has received.
  buffered,
  /// This attempt extended the output that the client has received.
  sent,
  /// The client has received output, but none from this attempt.
  sent_earlier,
};

/// How the end of an incomplete reply constrains its repair.
enum class ContinuationStatus : std::uint8_t {
  unconstrained,
  tool_call_truncated,
  /// The output is in a repetition loop.
  repetitive,
  /// The attempt was a continuation, and did not match the partial reply.
  rejected,
};

/// Event: the result of an attempt.
struct Outcome {
  Failure failure;
  ErrorSource source = ErrorSource::upstream;
  /// Time since the request arrived.
  Duration elapsed{};
  /// Billed tokens, if the attempt produced output.
  std::optional<Tokens> input_tokens;
  Tokens output_tokens;
  /// The provider returned a reply with a stop reason, which can be delivered unchanged.
  bool has_answer = false;
  OutputProgress progress = OutputProgress::none;
  ContinuationStatus continuation = ContinuationStatus::unconstrained;
  /// Why the partial reply cannot be continued.
  std::optional<std::string_view> resume_error;
  /// The stream timed out. After any output, the failure class is `stream_broken`.
  bool timed_out = false;
  /// The response ended normally, but held neither a usable reply nor an error.
  bool is_malformed = false;
  /// Most recent calls to this deployment have succeeded.
  bool is_isolated = false;
  /// The provider may have run tools with side effects, in this or an earlier attempt.
  bool side_effects_ran = false;
  /// The attempt's max output tokens, if the spend limit lowered them.
  std::optional<Tokens> spend_capped_tokens;

  bool is_output_sent() const { return progress >= OutputProgress::sent; }
  bool made_progress() const {
    return progress == OutputProgress::buffered || progress == OutputProgress::sent;
  }
  /// A continuation would follow this attempt's text, and not repeat the attempt.
  bool ends_in_new_text() const {
    return made_progress() && continuation != ContinuationStatus::tool_call_truncated;
  }
};

/// Event: admission control rejected the call, or a summary call of a compaction.
struct AdmissionRejected {
  AdmissionRejection rejection;
  Duration elapsed{};
};

/// Event: admission control granted a slot of the session opening.
struct SlotGranted {};

/// Event: every attempt in flight has been silent for much longer than its deployment normally is.
struct Overdue {
  Duration elapsed{};
  /// If false, the deployment may just be slow, so another call to it is unlikely to help.
  bool has_history = true;
  bool is_degraded = false;
  /// Set if the attempt stalled after this much output, which a hedge must continue.
  std::optional<Tokens> stalled_output;
};

/// Event: a hedge was rejected by admission control, failed or lost.
struct HedgeEnded {
  UpstreamTarget target;
  bool was_sent = false;
  Duration elapsed{};
  /// Absent if it did not fail by itself.
  std::optional<Failure> failure;
};

/// Event: no client is waiting for the response.
struct ClientDisconnected {};

/// Event: the result of a compaction.
struct Compacted {
  Duration elapsed{};
  std::optional<Error> error;
  Tokens tokens_before;
  Tokens tokens_after;
};

struct Action;

/// Event: a hedge produced output first, and the attempt that it raced has ended. All other hedges have
/// ended.
struct HedgeWon {
  const Action& hedge;
  Duration elapsed{};
  /// Billed by the attempt that lost.
  Tokens output_tokens;
};

/// What a `compact` action must achieve.
struct CompactionGoal {
  SizeLimit limit = SizeLimit::context_window;
  /// The size limit and the provider's count of the rejected input, if known.
  std::optional<Tokens> max_input_tokens;
  std::optional<Tokens> input_tokens;

  /// The provider has just rejected the input, so its count or limit overrides `estimate`.
  Tokens get_input_size(Tokens estimate) const {
    return input_tokens.value_or(std::max(estimate, max_input_tokens.value_or(Tokens{})));
  }
  /// The size to compact to: below the limit with a margin, and always smaller than the input.
  Tokens get_target_size(Tokens estimate) const {
    const Tokens input = get_input_size(estimate);
    return max_input_tokens ? std::min(*max_input_tokens * 49 / 50, input * 19 / 20) : input * 3 / 4;
  }
};

/// The next step for the caller of `Machine`.
struct Action {
  /// `compact` edits the history, for the repairs `compact` and `strip_thinking`.
  enum class Kind : std::uint8_t { send, compact, finish };

  Kind kind = Kind::send;
  /// Absent for the first attempt and for `finish`.
  std::optional<Repair> repair;
  std::string reason;

  UpstreamTarget target;
  /// Use the compacted history instead of the original.
  bool compacted = false;
  /// Continue the partial reply instead of regenerating it.
  bool resumes = false;

  // For `send`.
  Duration wait{};
  /// After `wait`, also wait while admission control temporarily rejects the call.
  bool waits_for_admission = false;
  /// Limits that wait, since another deployment or model may recover first.
  std::optional<Duration> max_admission_wait;
  /// If false, the call is skipped instead of delayed while open reservations block it.
  bool waits_for_spend = true;
  /// Max output tokens. Absent if the caller set none and none is required.
  std::optional<Tokens> budget;
  /// A spend limit may lower `budget` to this value. If absent, it must not be lowered.
  std::optional<Tokens> min_output_tokens;
  /// The call must not use a pooled connection, which may be stale.
  bool needs_new_connection = false;
  /// The call follows a failed pinned call. That switch is not reported to the client as a repair.
  bool leaves_opening = false;

  /// For a hedge, distinguishes it from the calls that it runs beside; otherwise 0.
  int hedge_number = 0;
  /// Set if another target could follow a timeout: the request's deadline, before which it must start.
  std::optional<Duration> failover_deadline;

  /// Shortens a `timeout` that would expire just before or after `failover_deadline`.
  Duration limit_timeout(Duration timeout, Duration elapsed) const {
    const Duration limit = (failover_deadline.value_or(Duration{}) * 9 / 10) - elapsed;
    return timeout <= failover_deadline && limit >= timeout / 2 ? std::min(timeout, limit) : timeout;
  }

  // For `compact`.
  CompactionGoal goal;

  // For `finish`.
  Ending ending = Ending::answered;

  /// After an attempt: if the request fails, the client receives this attempt's result instead of an earlier
  /// one.
  bool replaces_client_result = true;
};

}  // namespace tsugi::recovery
