#include <gtest/gtest.h>

#include "admission/call_monitor.hpp"
#include "admission/rate_headers.hpp"

namespace tsugi::admission {
namespace {

using namespace std::chrono_literals;

class LatencyTest : public testing::Test {
 protected:
  LatencyClass make_class() const { return {model, features}; }

  void add_samples(int count, Duration duration, bool is_censored = false) {
    for (int sample = 0; sample < count; ++sample) {
      tracker.record(make_class(), LatencyPhase::first_output, duration, is_censored, start);
    }
  }

  /// Returns the first silence, in steps of 100 ms, at which a call is overdue.
  std::optional<Duration> find_overdue_delay() {
    const CallMonitor monitor(tracker, make_class(), start);
    for (Duration silence{}; silence < 5min; silence += 100ms) {
      if (monitor.check({}, 1, false, start + silence)) {
        return silence;
      }
    }
    return std::nullopt;
  }

  ProviderSpec provider{.name = "p"};
  ModelSpec model{.id = "m", .provider = &provider};
  CallFeatures features{.streamed = true};
  LatencyTracker tracker;
  MonotonicTime start{1h};
};

TEST_F(LatencyTest, WithoutHistoryOnlyAShortStreamWithoutReasoningIsOverdue) {
  EXPECT_EQ(find_overdue_delay(), 10s);
  for (const CallFeatures& other :
       {CallFeatures{.streamed = false}, CallFeatures{.streamed = true, .input_bytes = 100'000},
        CallFeatures{.streamed = true, .effort = Effort::low}}) {
    features = other;
    EXPECT_EQ(find_overdue_delay(), std::nullopt);
  }
  features = {.streamed = true};
  model.reasoning = Reasoning::effort;
  EXPECT_EQ(find_overdue_delay(), std::nullopt);
}

TEST_F(LatencyTest, HungCallsDoNotRaiseTheDelay) {
  add_samples(100, 150ms);
  add_samples(5'000, 2s, true);
  EXPECT_EQ(find_overdue_delay(), 2s);
}

TEST_F(LatencyTest, CancelledCallsCountTowardsASlowMode) {
  add_samples(400, 150ms);
  add_samples(3, 20s);
  EXPECT_EQ(find_overdue_delay(), 2s);
  add_samples(60, 2s, true);
  EXPECT_GT(find_overdue_delay(), 40s);
}

TEST_F(LatencyTest, HistoryIsKeptForEachClassAndSurvivesSerialization) {
  add_samples(30, 5s);
  const std::optional<Duration> delay = find_overdue_delay();
  const std::string text = tracker.serialize_if_changed().value();
  EXPECT_FALSE(tracker.serialize_if_changed());
  ASSERT_TRUE(tracker.restore("tsugi-latency/1\n"));
  EXPECT_NE(find_overdue_delay(), delay);
  for (const std::string& corrupt : {std::string{}, text.substr(0, text.size() / 2), text + "x",
                                     "tsugi-latency/2" + text.substr(text.find('\n'))}) {
    EXPECT_FALSE(tracker.restore(corrupt));
  }
  ASSERT_TRUE(tracker.restore(text));
  EXPECT_EQ(find_overdue_delay(), delay);
  features.input_bytes = 100'000;
  EXPECT_EQ(find_overdue_delay(), std::nullopt);
}

TEST_F(LatencyTest, APauseAfterReasoningOrAToolCallIsNeverOverdue) {
  CallMonitor monitor(tracker, make_class(), start);
  monitor.on_activity(StreamActivity::other, start);
  EXPECT_FALSE(monitor.check({}, 1, true, start + 1h));
  monitor.on_activity(StreamActivity::text, start + 1h);
  EXPECT_TRUE(monitor.check({}, 1, false, start + 1h + 10s));
}

TEST(RateLimitHeadroom, IsTheLowestRemainingFraction) {
  const auto headers = std::to_array<Header>({{"x-ratelimit-limit-requests", "100"},
                                              {"x-ratelimit-remaining-requests", "50"},
                                              {"anthropic-ratelimit-tokens-limit", "1000"},
                                              {"anthropic-ratelimit-tokens-remaining", "100"},
                                              {"x-ratelimit-remaining-tokens", "1"}});
  EXPECT_EQ(get_rate_limit_headroom(headers), 0.1);
  EXPECT_EQ(get_rate_limit_headroom({}), std::nullopt);
}

}  // namespace
}  // namespace tsugi::admission
