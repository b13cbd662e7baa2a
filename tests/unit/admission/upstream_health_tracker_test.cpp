#include "admission/upstream_health_tracker.hpp"

#include <random>

#include <gtest/gtest.h>

namespace tsugi::admission {
namespace {

using namespace std::chrono_literals;
using enum FailureClass;
using Cause = AdmissionRejection::Cause;

class HealthTest : public testing::Test {
 protected:
  UpstreamHealthTracker::HealthQuery make_query(bool is_retry = false) const {
    return {.key = key,
            .config = config,
            .now = now,
            .caller = caller,
            .is_retry = is_retry,
            .is_first_call = !is_retry};
  }

  /// Admits one call and reports `failure` as its result.
  void report_call(const Failure& failure) {
    const UpstreamHealthTracker::HealthDecision decision = health.admit(make_query());
    ASSERT_FALSE(decision.rejection);
    health.report(make_query(), {.failure = failure, .is_probe = decision.is_probe});
  }

  void report_calls(int count, FailureClass kind) {
    for (int index = 0; index < count; ++index) {
      report_call({.kind = kind});
    }
  }

  /// Returns nullopt if a call would be admitted.
  std::optional<Duration> get_delay() {
    const auto rejection = health.peek(make_query());
    return rejection ? std::optional{rejection->retry_after} : std::nullopt;
  }

  int drain_retries() {
    int retry_count = 0;
    while (retry_count < 10'000 && !health.admit(make_query(true)).rejection) {
      ++retry_count;
    }
    return retry_count;
  }

  void use_new_key() { ++key.key_hash; }

  UpstreamHealthTracker health;
  HealthKey key{.model = "m"};
  HealthConfig config{.breaker = {.cooldown = 30s}};
  std::uint64_t caller = 0;
  MonotonicTime now{1h};
};

TEST_F(HealthTest, OpensOnConfiguredRunOfProviderFailures) {
  config.breaker.consecutive_failures = 5;
  for (const FailureClass kind : {overloaded, server_error, timeout, stream_broken}) {
    use_new_key();
    report_calls(4, kind);
    report_calls(1, ok);
    report_calls(4, kind);
    EXPECT_EQ(get_delay(), std::nullopt) << name(kind);
    EXPECT_EQ(health.report(make_query(), {.failure = Failure{.kind = kind}}), BreakerState::open);
    EXPECT_EQ(get_delay(), 30s) << name(kind);
  }
}

TEST_F(HealthTest, OpensByRateOnlyAfterTwentyCalls) {
  for (int pair = 0; pair < 10; ++pair) {
    report_calls(1, ok);
    report_calls(1, server_error);
  }
  EXPECT_EQ(get_delay(), 30s);

  use_new_key();
  for (int round = 0; round < 100; ++round) {
    report_calls(2, ok);
    report_calls(1, server_error);
  }
  EXPECT_EQ(get_delay(), std::nullopt);
}

TEST_F(HealthTest, IgnoresRetriesAndNonProviderErrors) {
  for (const FailureClass kind : {invalid_request, content_blocked, context_too_long, output_budget_too_large,
                                  output_truncated, model_unavailable, rate_limited}) {
    report_calls(30, kind);
  }
  for (int is_retry = 0; is_retry < 30; ++is_retry) {
    health.report(make_query(true), {.failure = Failure{.kind = overloaded}, .is_repeat = true});
  }
  EXPECT_EQ(get_delay(), std::nullopt);
}

TEST_F(HealthTest, IsolatesModelsAndKeys) {
  report_calls(5, overloaded);
  for (const HealthKey& other : {HealthKey{.model = "other"}, HealthKey{.model = "m", .key_hash = 1}}) {
    key = other;
    EXPECT_EQ(get_delay(), std::nullopt);
  }
}

TEST_F(HealthTest, AdmitsOneProbeAndClosesOnItsSuccess) {
  report_calls(5, overloaded);
  now += 29s;
  EXPECT_EQ(get_delay(), 1s);
  now += 1s;
  EXPECT_TRUE(health.admit(make_query()).is_probe);
  EXPECT_TRUE(health.admit(make_query()).rejection);
  EXPECT_EQ(get_delay(), 0s);
  EXPECT_EQ(health.report(make_query(), {.failure = Failure{}, .is_probe = true}), BreakerState::closed);
  report_calls(4, overloaded);
  EXPECT_EQ(get_delay(), std::nullopt);
}

TEST_F(HealthTest, AFailedProbeStartsAnotherCooldown) {
  report_calls(5, overloaded);
  now += 30s;
  report_calls(1, overloaded);
  EXPECT_EQ(get_delay(), 30s);
}

TEST_F(HealthTest, ReplacesAProbeThatIsAbandonedOrHangs) {
  report_calls(5, overloaded);
  now += 30s;
  EXPECT_TRUE(health.admit(make_query()).is_probe);
  health.report(make_query(), {.is_probe = true});
  EXPECT_TRUE(health.admit(make_query()).is_probe);
  now += 30s;
  EXPECT_TRUE(health.admit(make_query()).is_probe);
}

TEST_F(HealthTest, IgnoresCallsStartedBeforeBreakerOpened) {
  report_calls(5, overloaded);
  now += 10s;
  for (const FailureClass kind : {ok, overloaded}) {
    health.report(make_query(), {.failure = Failure{.kind = kind}});
    EXPECT_EQ(get_delay(), 20s);
  }
}

TEST_F(HealthTest, CachesAccountWideErrorsForTheirTtl) {
  struct TestCase {
    Failure failure;
    bool is_account_wide;
    std::optional<Duration> expected_ttl;
  };
  for (auto [failure, is_account_wide, expected_ttl] :
       {TestCase{{.kind = quota_exhausted}, true, 30s}, TestCase{{.kind = quota_exhausted}, false, {}},
        TestCase{{.kind = quota_exhausted, .retry_after = 24h}, true, 15min},
        TestCase{{.kind = auth}, true, 30s}, TestCase{{.kind = auth}, false, {}},
        TestCase{{.kind = rate_limited, .retry_after = 7s}, true, 7s},
        TestCase{{.kind = rate_limited, .retry_after = 7s}, false, {}},
        TestCase{{.kind = rate_limited}, true, {}},
        TestCase{{.kind = overloaded, .retry_after = 2s}, true, 2s}}) {
    use_new_key();
    failure.is_account_wide = is_account_wide;
    report_call(failure);
    EXPECT_EQ(get_delay(), expected_ttl) << name(failure.kind) << " " << is_account_wide;
    if (const auto rejection = health.peek(make_query())) {
      EXPECT_EQ(std::pair(rejection->cause, rejection->kind), std::pair(Cause::cached_error, failure.kind));
      now += rejection->retry_after;
    }
    EXPECT_EQ(get_delay(), std::nullopt);
  }
}

TEST_F(HealthTest, MinimumBudgetRefillsAndLimitsOnlyRetries) {
  EXPECT_EQ(drain_retries(), 10);
  EXPECT_EQ(health.peek(make_query(true)).value_or(AdmissionRejection{}).cause, Cause::retry_budget);
  EXPECT_EQ(get_delay(), std::nullopt);
  now += config.retry_budget.refill_period / 2;
  EXPECT_EQ(drain_retries(), 5);
  now += 1h;
  EXPECT_EQ(drain_retries(), 10);
}

TEST_F(HealthTest, RetriesDuringOutageAreProportionalToRequests) {
  constexpr int request_count = 3'000;
  // At 20 requests per second, the `min_retries` refill alone would add another 10%.
  for (const Duration interval : {1ms, 10ms, 50ms}) {
    int retry_count = 0;
    for (int request = 0; request < request_count; ++request, now += interval) {
      health.admit(make_query());
      retry_count += drain_retries();
    }
    EXPECT_GT(retry_count, request_count / 12) << interval.count();
    EXPECT_LT(retry_count, request_count / 6) << interval.count();
  }
}

TEST_F(HealthTest, OverloadFromRetryBacklogDoesNotOpenBreaker) {
  report_calls(1, ok);
  UpstreamHealthTracker::HealthQuery delayed_query = make_query(true);
  delayed_query.has_waited = true;
  ASSERT_FALSE(health.admit(delayed_query).rejection);
  report_calls(10, overloaded);
  EXPECT_EQ(get_delay(), std::nullopt);
  delayed_query.now = now += 1s;
  ASSERT_FALSE(health.admit(delayed_query).rejection);
  report_calls(5, overloaded);
  EXPECT_EQ(get_delay(), config.breaker.cooldown);
}

TEST_F(HealthTest, RandomFailuresAtThirtyPercentRarelyDegrade) {
  config = {};
  std::mt19937_64 generator(7);  // NOLINT(bugprone-random-generator-seed): the test must be repeatable.
  int rejected_count = 0;
  for (int call = 0; call < 20'000; ++call, now += 30ms) {
    UpstreamHealthTracker::HealthQuery query = make_query();
    query.has_alternative = false;
    const auto decision = health.admit(query);
    rejected_count += decision.rejection ? 1 : 0;
    if (!decision.rejection) {
      health.report(query, {.failure = Failure{.kind = generator() % 10 < 3 ? server_error : ok},
                            .is_probe = decision.is_probe});
    }
  }
  EXPECT_LT(rejected_count, 20);
}

TEST_F(HealthTest, ThrottlesInProportionWithoutAnAlternative) {
  config = {};
  int admitted_count = 0;
  for (int call = 0; call < 10'000; ++call, now += 10ms) {
    UpstreamHealthTracker::HealthQuery query = make_query();
    query.has_alternative = false;
    if (const auto decision = health.admit(query); !decision.rejection) {
      health.report(query, {.failure = Failure{.kind = admitted_count++ % 4 == 0 ? ok : server_error},
                            .is_probe = decision.is_probe});
    }
  }
  // About twice the success rate of a quarter.
  EXPECT_NEAR(admitted_count, 5'000, 1'000);
}

TEST_F(HealthTest, ProbesEarlyAndBacksOff) {
  config = {};
  report_calls(5, overloaded);
  for (const Duration interval : {2s, 4s, 4s}) {
    now += interval - 1ms;
    EXPECT_TRUE(get_delay());
    now += 1ms;
    report_calls(1, overloaded);
  }
}

TEST_F(HealthTest, FailuresCountAgainstOneCallerUntilAnotherConfirms) {
  report_calls(5, server_error);
  EXPECT_TRUE(get_delay());
  for (caller = 1; caller <= 4; ++caller) {
    EXPECT_FALSE(get_delay());
    report_calls(1, server_error);
  }
  EXPECT_TRUE(get_delay());
}

TEST_F(HealthTest, RetryAfterAppliesToOneCallerUntilAnotherConfirms) {
  for (caller = 0; caller < 2; ++caller) {
    report_call({.kind = rate_limited, .retry_after = 20s, .is_account_wide = true});
    EXPECT_EQ(get_delay(), 20s);
  }
  EXPECT_EQ(get_delay(), 20s);
}

TEST_F(HealthTest, RetryBudgetIsFairAndSeparateForEachProvider) {
  EXPECT_EQ(drain_retries(), 10);
  caller = 1;
  EXPECT_GT(drain_retries(), 0);
  ++key.provider_hash;
  EXPECT_EQ(drain_retries(), 10);
}

TEST_F(HealthTest, BatchesOfOverdueCallsDegradeOnlyByTheirShare) {
  const auto is_degraded_by = [this](int overdue_count) {
    use_new_key();
    for (int check = 0; check < 100; ++check, now += 100ms) {
      for (int call = 0; call < 300; ++call) {
        call >= 300 - overdue_count ? health.report_overdue(make_query())
                                    : health.report(make_query(), {.failure = Failure{}});
      }
    }
    return health.get_status(make_query()).is_degraded;
  };
  EXPECT_FALSE(is_degraded_by(50));
  EXPECT_TRUE(is_degraded_by(200));
}

TEST_F(HealthTest, RetryBudgetDepositsDecay) {
  report_calls(1'000, ok);
  now += 1min;
  EXPECT_EQ(drain_retries(), 10);
}

}  // namespace
}  // namespace tsugi::admission
