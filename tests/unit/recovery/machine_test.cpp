#include "recovery/machine.hpp"

#include <set>

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "core/text.hpp"

namespace tsugi::recovery {
namespace {

using namespace std::chrono_literals;
using enum FailureClass;
using Kind = Action::Kind;

/// One request on a fake clock, which advances only by each `Action::wait`.
struct MachineTest : testing::Test, Subject {
  Tokens input_tokens(const ModelSpec& /*model*/, bool compacted) override {
    return Tokens{compacted ? 500 : 5'000};
  }
  std::string misfit(const ModelSpec& model) override { return model.tools ? "" : "tools are not supported"; }

  Action report_failure(Outcome outcome) {
    if (!machine) {
      machine.emplace(policy, brief, *this, [this] { return jitter; });
      machine->start();
    }
    outcome.elapsed = now;
    const Action action = machine->on(outcome);
    now += action.wait;
    return action;
  }
  Action report_failure(FailureClass kind) { return report_failure({.failure = {.kind = kind}}); }
  Action report_truncation(std::int64_t output) {
    return report_failure(
        {.failure = {.kind = output_truncated}, .output_tokens = Tokens{output}, .has_answer = true});
  }

  Policy policy;
  ProviderSpec provider{.keys = {"key"}};
  ModelSpec fallback{.name = "fallback", .provider = &provider};
  ModelSpec primary{.name = "primary", .provider = &provider};
  Brief brief{.model = &primary, .max_tokens = Tokens{4'096}};
  double jitter = 1;
  Duration now{};
  std::optional<Machine> machine;
};

TEST_F(MachineTest, BackoffDoublesUpToMaxAndEndsAtLastAttempt) {
  for (const Duration wait : {1s, 2s, 4s, 8s, 16s, 16s, 16s}) {
    EXPECT_EQ(report_failure(overloaded).wait, wait);
  }
  const Action last = report_failure(overloaded);
  EXPECT_EQ(last.ending, Ending::failed);
  EXPECT_EQ(last.wait, 0s);
}

TEST_F(MachineTest, JitterNeverShortensRetryAfter) {
  jitter = 0;
  EXPECT_EQ(report_failure(server_error).wait, 500ms);
  EXPECT_GE(report_failure({.failure = {.kind = rate_limited, .retry_after = 7s}}).wait, 7s);
}

TEST_F(MachineTest, FailsOverAfterThreeFailuresAndReportsPrimaryError) {
  primary.fallbacks = {&fallback};
  report_failure(overloaded);
  report_failure(server_error);
  const Action action = report_failure(overloaded);
  EXPECT_EQ(action.target.model, &fallback);
  EXPECT_EQ(action.wait, 0s);
  EXPECT_FALSE(report_failure(invalid_request).replaces_client_result);
}

TEST_F(MachineTest, LongRetryAfterFailsOverAndAppliesOnSwitchBack) {
  primary.fallbacks = {&fallback};
  EXPECT_EQ(report_failure({.failure = {.kind = rate_limited, .retry_after = 30s}}).target.model, &fallback);
  const Action retry = report_failure(model_unavailable);
  EXPECT_EQ(retry.target.model, &primary);
  EXPECT_GE(retry.wait, 30s);
}

TEST_F(MachineTest, DoesNotWaitPastDeadline) {
  brief.deadline = 2500ms;
  EXPECT_EQ(report_failure(overloaded).kind, Kind::send);
  EXPECT_EQ(report_failure(overloaded).kind, Kind::finish);
}

TEST_F(MachineTest, EnforcesRetryLimitPerClass) {
  policy.retry_limits[overloaded] = 1;
  EXPECT_EQ(report_failure(overloaded).kind, Kind::send);
  EXPECT_EQ(report_failure(overloaded).kind, Kind::finish);
}

TEST_F(MachineTest, RetriesTimeoutOnce) {
  EXPECT_EQ(report_failure(timeout).kind, Kind::send);
  EXPECT_EQ(report_failure(timeout).kind, Kind::finish);
}

TEST_F(MachineTest, ExhaustedKeyRotatesThenFailsOver) {
  provider.keys = {"first", "second"};
  primary.fallbacks = {&fallback};
  EXPECT_EQ(report_failure(quota_exhausted).target, (UpstreamTarget{&primary, 1}));
  EXPECT_EQ(report_failure(auth).target.model, &fallback);
}

TEST_F(MachineTest, InvalidCallerKeyEndsRequest) {
  provider.keys.clear();
  primary.fallbacks = {&fallback};
  EXPECT_EQ(report_failure(auth).kind, Kind::finish);
}

TEST_F(MachineTest, SkipsIncompatibleFallbackWithReason) {
  fallback.tools = false;
  primary.fallbacks = {&fallback};
  const Action action = report_failure(model_unavailable);
  EXPECT_EQ(action.kind, Kind::finish);
  EXPECT_TRUE(contains(action.reason, "skipped fallback: tools are not supported"));
}

TEST_F(MachineTest, CompactsOverflowWithSameModelAndMaxTokens) {
  const Action compact =
      report_failure({.failure = {.kind = context_too_long, .context_window = Tokens{20'000}}});
  EXPECT_EQ(compact.goal.max_input_tokens, Tokens{15'904});
  const Action retry = machine->on(Compacted{});
  EXPECT_TRUE(retry.compacted);
  EXPECT_EQ(retry.target.model, &primary);
  EXPECT_EQ(retry.budget, brief.max_tokens);
  EXPECT_EQ(retry.wait, 0s);
}

TEST_F(MachineTest, FailedCompactionFailsOverToLargerContextWindow) {
  ModelSpec small = fallback;
  small.context_window = Tokens{4'000};
  fallback.context_window = Tokens{8'000};
  primary.fallbacks = {&small, &fallback};
  report_failure(
      {.failure = {
           .kind = context_too_long, .context_window = Tokens{4'000}, .input_tokens = Tokens{5'000}}});
  const Action action = machine->on(Compacted{.error = Error{"the tail is too large"}});
  EXPECT_EQ(action.target.model, &fallback);
  EXPECT_FALSE(action.compacted);
  EXPECT_EQ(action.budget, Tokens{3'000});
}

TEST_F(MachineTest, PerMinuteTokenLimitPrefersFallback) {
  primary.fallbacks = {&fallback};
  EXPECT_EQ(
      report_failure({.failure = {.kind = context_too_long, .limit = SizeLimit::per_minute}}).target.model,
      &fallback);
}

TEST_F(MachineTest, LowersMaxTokensToRemainingContextOrCompacts) {
  Failure failure{
      .kind = output_budget_too_large, .context_window = Tokens{8'000}, .input_tokens = Tokens{6'000}};
  EXPECT_EQ(report_failure({.failure = failure}).budget, Tokens{2'000});
  failure.input_tokens = Tokens{7'800};
  EXPECT_EQ(report_failure({.failure = failure}).kind, Kind::compact);
}

TEST_F(MachineTest, DoublesMaxTokensWithinFourTimesCallerLimit) {
  EXPECT_EQ(report_truncation(4'096).budget, Tokens{8'192});
  EXPECT_EQ(report_truncation(8'192).ending, Ending::truncated);
}

TEST_F(MachineTest, RetainsTruncatedReplyIfRepairFails) {
  report_truncation(4'096);
  const Action action = report_failure(invalid_request);
  EXPECT_FALSE(action.replaces_client_result);
  EXPECT_EQ(action.ending, Ending::truncated);
}

TEST_F(MachineTest, DoesNotRaiseMaxTokensBelowDeliberateCap) {
  brief.max_tokens = Tokens{1'023};
  EXPECT_EQ(report_truncation(1'023).ending, Ending::truncated);
}

TEST_F(MachineTest, ResumesImmediatelyAndRetriesMismatchOnce) {
  const Action resume =
      report_failure({.failure = {.kind = stream_broken}, .progress = OutputProgress::sent});
  EXPECT_EQ(resume.repair, Repair::resume);
  EXPECT_EQ(resume.wait, 0s);
  const Outcome mismatch{.failure = {.kind = stream_broken},
                         .progress = OutputProgress::sent_earlier,
                         .continuation = ContinuationStatus::rejected};
  EXPECT_TRUE(report_failure(mismatch).resumes);
  EXPECT_EQ(report_failure(mismatch).ending, Ending::failed);
}

TEST_F(MachineTest, ContinuesTextAndRaisesMaxTokensForTruncatedCall) {
  Outcome truncated{.failure = {.kind = output_truncated},
                    .output_tokens = Tokens{4'096},
                    .has_answer = true,
                    .progress = OutputProgress::sent};
  EXPECT_EQ(report_failure(truncated).repair, Repair::continue_output);
  truncated.continuation = ContinuationStatus::tool_call_truncated;
  EXPECT_EQ(report_failure(truncated).budget, Tokens{8'192});
  truncated.output_tokens = Tokens{8'192};
  EXPECT_EQ(report_failure(truncated).ending, Ending::truncated);
}

TEST_F(MachineTest, PinnedCallFailsOverUnlessTimedOutOrOutputSent) {
  brief.opening_model = &fallback;
  // The requested model gets an attempt even if the pinned call was the last allowed one.
  policy.max_attempts = 1;
  const auto fail_pinned_call = [&](const Outcome& outcome) {
    machine.emplace(policy, brief, *this, [] { return 1.0; });
    machine->start();
    EXPECT_EQ(machine->on(SlotGranted{}).target.model, &fallback);
    return machine->on(outcome);
  };
  const Action next = fail_pinned_call({.failure = {.kind = invalid_request}});
  EXPECT_EQ(next.target.model, &primary);
  EXPECT_EQ(next.wait, 0s);
  EXPECT_TRUE(next.leaves_opening);
  EXPECT_FALSE(machine->get_opening_action());
  EXPECT_EQ(report_failure(overloaded).kind, Kind::finish);
  EXPECT_EQ(fail_pinned_call({.failure = {.kind = timeout}}).kind, Kind::finish);
  EXPECT_EQ(fail_pinned_call({.failure = {.kind = stream_broken}, .progress = OutputProgress::sent}).kind,
            Kind::finish);
}

TEST_F(MachineTest, RetriesStaleConnectionImmediatelyWithoutCountingAnAttempt) {
  provider.idempotent = true;
  const Action retry = report_failure({.failure = {.kind = server_error},
                                       .source = ErrorSource::stale_connection,
                                       .spend_capped_tokens = Tokens{2'000}});
  EXPECT_EQ(retry.wait, 0s);
  EXPECT_TRUE(retry.needs_new_connection);
  EXPECT_EQ(retry.budget, Tokens{2'000});
  EXPECT_EQ(machine->attempts(), 0);
  EXPECT_FALSE(report_failure(server_error).needs_new_connection);
}

TEST_F(MachineTest, RetriesAfterSideEffectsOnlyIfProviderIsIdempotent) {
  primary.fallbacks = {&fallback};
  const Outcome outcome{.failure = {.kind = timeout}, .side_effects_ran = true};
  provider.idempotent = true;
  EXPECT_EQ(report_failure(outcome).target.model, &primary);
  provider.idempotent = false;
  EXPECT_EQ(report_failure({.failure = {.kind = server_error}, .side_effects_ran = true}).kind, Kind::finish);
}

TEST_F(MachineTest, RetriesIsolatedFailureQuicklyAtMostTwice) {
  for (const Duration wait : {100ms, 200ms, 4'000ms}) {
    EXPECT_EQ(report_failure({.failure = {.kind = overloaded}, .is_isolated = true}).wait, wait);
  }
}

TEST_F(MachineTest, StopsAtThirdMalformedReply) {
  const Outcome malformed{.failure = {.kind = server_error}, .is_malformed = true};
  EXPECT_EQ(report_failure(malformed).kind, Kind::send);
  EXPECT_EQ(report_failure(malformed).kind, Kind::send);
  EXPECT_EQ(report_failure(malformed).kind, Kind::finish);
}

TEST_F(MachineTest, TimeoutLeavesTimeForFallback) {
  const auto get_timeout = [this](Duration configured) {
    return machine.emplace(policy, brief, *this, [] { return 1.0; }).start().limit_timeout(configured, {});
  };
  EXPECT_EQ(get_timeout(9min), 9min);
  primary.fallbacks = {&fallback};
  EXPECT_EQ(get_timeout(9min), 486s);
  EXPECT_EQ(get_timeout(5min), 5min);
  brief.deadline = 1s;
  EXPECT_EQ(get_timeout(9min), 9min);
}

TEST_F(MachineTest, LargePoolFailsOverAtOnceAndLeavesAttemptsForFallback) {
  primary.fallbacks = {&fallback};
  std::vector deployments(10, primary);
  for (std::size_t index = 0; index < deployments.size(); ++index) {
    deployments[index].deployment.name = std::to_string(index);
  }
  primary.deployments = deployments;
  std::set<const ModelSpec*> targets;
  for (int failure = 0; failure < 5; ++failure) {
    const Action action = report_failure(overloaded);
    EXPECT_EQ(std::pair(action.target.model->name, action.wait), std::pair(primary.name, Duration{}));
    EXPECT_TRUE(targets.insert(action.target.model).second);
  }
  EXPECT_EQ(report_failure(overloaded).target.model, &fallback);
}

TEST_F(MachineTest, HedgesOnSameModelThenFallbackWithinAttemptCap) {
  primary.fallbacks = {&fallback};
  policy.max_attempts = 3;
  machine.emplace(policy, brief, *this, [] { return 1.0; }).start();
  EXPECT_EQ(machine->on(Overdue{}).value().target.model, &primary);
  const Action second = machine->on(Overdue{}).value();
  EXPECT_EQ(second.target.model, &fallback);
  EXPECT_FALSE(machine->on(Overdue{}));
  machine->on(HedgeEnded{.target = {&primary}, .was_sent = true});
  EXPECT_EQ(machine->on(HedgeWon{second}).target.model, &fallback);
  EXPECT_EQ(report_failure(overloaded).kind, Kind::finish);
}

TEST_F(MachineTest, SwitchBackNeverSendsAUselessOutputLimit) {
  primary.context_window = Tokens{4'000};
  primary.fallbacks = {&fallback};
  report_failure(timeout);
  EXPECT_EQ(report_failure(model_unavailable).budget, Tokens{2'000});
}

TEST_F(MachineTest, TruncationByFullWindowUsesLargerWindowOrCompacts) {
  primary.context_window = Tokens{5'100};
  const Outcome truncated{.failure = {.kind = output_truncated},
                          .input_tokens = Tokens{5'000},
                          .output_tokens = Tokens{100},
                          .has_answer = true};
  EXPECT_EQ(report_failure(truncated).kind, Kind::compact);
  machine.reset();
  fallback.context_window = Tokens{20'000};
  primary.fallbacks = {&fallback};
  EXPECT_EQ(report_failure(truncated).target.model, &fallback);
}

TEST_F(MachineTest, InvariantsHoldForAnyFailureSequence) {
  primary.fallbacks = {&fallback};
  EXPECT_TRUE(rc::check([this] {
    machine.reset();
    now = {};
    brief.allowed = {};
    for (const std::size_t repair : *rc::gen::container<std::vector<std::size_t>>(
             rc::gen::inRange<std::size_t>(0, enum_count<Repair>))) {
      brief.allowed.add(static_cast<Repair>(repair));
    }
    std::vector<const ModelSpec*> excluded;
    Action action{.target = {&primary}};
    while (action.kind != Kind::finish) {
      RC_ASSERT(std::ranges::count(excluded, action.target.model) == 0);
      const auto kind =
          static_cast<FailureClass>(*rc::gen::inRange<std::size_t>(1, enum_count<FailureClass>));
      if (kind == auth || kind == quota_exhausted || kind == model_unavailable) {
        excluded.push_back(action.target.model);
      }
      action =
          report_failure({.failure = {.kind = kind, .retry_after = 1s * *rc::gen::element(0, 0, 3, 200)}});
      action = action.kind == Kind::compact ? machine->on(Compacted{.elapsed = now}) : action;
      RC_ASSERT((!action.repair || brief.allowed.has(*action.repair)));
      RC_ASSERT(machine->attempts() <= policy.max_attempts);
      RC_ASSERT(now <= policy.deadline);
    }
  }));
}

}  // namespace
}  // namespace tsugi::recovery
