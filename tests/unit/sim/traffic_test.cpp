#include "sim/traffic.hpp"

#include <fmt/format.h>
#include <gmock/gmock.h>

namespace tsugi::sim {
namespace {

using namespace std::chrono_literals;

struct TrafficOptions {
  /// Extra keys of `[traffic]` and of the requested model.
  std::string traffic;
  std::string model;
  bool has_fallback = true;
  int request_count = 900;
  std::string latency = "['100ms', '200ms']";
  bool streamed = true;
};

TrafficResult run_traffic(const TrafficOptions& options, int seed = 1, bool allows_hedging = true) {
  const std::string timing = fmt::format("latency = {}\npace = '5ms'\nanswer_tokens = 4", options.latency);
  const std::string text = fmt::format(
      "[request]\nmodel = 'primary'\nstream = {}\nhistory = [{{ tokens = 100 }}]\n"
      "[traffic]\nrate = 30\nwarm_up = 300\nrequests = {}\nseed = {}\n{}\n"
      "[models.backup]\n{}\n[models.primary]\n{}\n{}\n{}",
      options.streamed, options.request_count, seed, options.traffic, timing, timing,
      options.has_fallback ? "fallbacks = ['backup']" : "", options.model);
  return simulate_traffic(Scenario(text, "test.toml"), allows_hedging);
}

std::string format_fault_keys(std::string_view fault, double rate) {
  return fmt::format("fault_rate = {}\nrandom_faults = ['{}']", rate, fault);
}

struct TrafficTarget {
  std::string name;
  TrafficOptions options;
  Duration max_p99 = 25s;
  double max_calls_per_request = 8;
  bool allows_fallback_calls = true;
  /// This percentage of requests must be answered within `client_timeout`.
  int min_answered_percent = 100;
  Duration client_timeout = 25s;
};

void PrintTo(const TrafficTarget& target, std::ostream* out) {
  *out << target.name;
}

std::vector<TrafficTarget> make_traffic_targets() {
  std::vector<TrafficTarget> targets{
      {"Hang", {.model = format_fault_keys("hang", 0.03)}, 5s, 1.1},
      {"HungPrimary", {.model = "faults = ['hang*forever']", .request_count = 300}, 10s, 1.6},
      {"Stall", {.model = format_fault_keys("stall@2", 0.03)}, 20s},
      {"Overload", {.model = format_fault_keys("overloaded", 0.1)}, 1'500ms},
      {"OverloadPool",
       {.model = "deployments = [{ id = 'east', fault_rate = 0.1, random_faults = ['overloaded'] },"
                 "{ id = 'west' }]"},
       500ms},
      {.name = "RandomErrors",
       .options = {.model = format_fault_keys("server_error", 0.3), .has_fallback = false},
       .min_answered_percent = 99,
       .client_timeout = 15s},
      {"Outage", {.traffic = "outage_lasts = '20s'\noutage_fault = 'server_error'", .request_count = 1'500}}};
  for (const bool flag : {true, false}) {
    targets.push_back(
        {flag ? "SlowCallsInWarmUp" : "SlowCallsAfterWarmUp",
         {.traffic = fmt::format("slow_calls = {{ rate = 0.1667, factor = 20, in_warm_up = {} }}", flag)},
         25s,
         1.05,
         false});
    for (const auto& [status, fault] : {std::pair{500, "server_error"}, {429, "rate_limited:20s"}}) {
      // 220 ms is the maximum latency of a healthy call.
      targets.push_back({fmt::format("Caller{}{}", status, flag ? "" : "WithoutFallback"),
                         {.traffic = fmt::format("callers = 2\ncaller_fault = '{}'", fault),
                          .has_fallback = flag,
                          .request_count = 450},
                         221ms,
                         1,
                         false});
    }
  }
  return targets;
}

class TrafficTargetTest : public testing::TestWithParam<TrafficTarget> {};

TEST_P(TrafficTargetTest, MeetsTargetWithEverySeed) {
  constexpr int seed_count = 20;
  const TrafficTarget& target = GetParam();
  for (int seed = 1; seed <= seed_count; ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    const TrafficResult result = run_traffic(target.options, seed);
    const auto get_milliseconds = [&](int percent) {
      return result.get_percentile(percent).value_or(Duration::max()).count();
    };
    EXPECT_LT(get_milliseconds(target.min_answered_percent), target.client_timeout.count());
    EXPECT_LT(get_milliseconds(99), target.max_p99.count());
    EXPECT_LE(result.get_calls_per_request(), target.max_calls_per_request);
    EXPECT_EQ(target.allows_fallback_calls ? 0 : result.fallback_call_count, 0);
    EXPECT_LE(result.failback_delay.value_or(0s).count(), Duration{10s}.count());
  }
}

INSTANTIATE_TEST_SUITE_P(Traffic, TrafficTargetTest, testing::ValuesIn(make_traffic_targets()),
                         testing::PrintToStringParamName());

TEST(Traffic, HealthyRequestTakesLatencyAndPace) {
  const TrafficResult result = run_traffic({.latency = "'150ms'"});
  EXPECT_EQ(result.latencies, std::vector<Duration>(900, 170ms));
  EXPECT_EQ(std::tuple(result.call_count, result.hedge_count, result.fallback_call_count),
            std::tuple(900, 0, 0));
}

TEST(Traffic, HedgeReplacesTimeout) {
  // The only measured request arrives at a multiple of the check interval. A non-streaming call times out at
  // 90% of the deadline, since it has a fallback.
  for (const auto& [fault, streamed, hedged_latency, unhedged_latency, fallback_call_count] :
       {std::tuple{"hang", true, 2'170ms, 300'170ms, 0},
        {"hang", false, 2'150ms, 486'150ms, 0},
        {"stall@2", true, 6'360ms, 300'320ms, 1}}) {
    SCOPED_TRACE(fault);
    const TrafficOptions options{.model = fmt::format("faults = ['{}']", fault),
                                 .request_count = 1,
                                 .latency = "'150ms'",
                                 .streamed = streamed};
    const TrafficResult hedged = run_traffic(options);
    EXPECT_EQ(hedged.latencies.at(0).count(), hedged_latency.count());
    EXPECT_EQ(std::tuple(hedged.call_count, hedged.hedge_count, hedged.fallback_call_count),
              std::tuple(2, 1, fallback_call_count));
    const TrafficResult unhedged = run_traffic(options, 1, false);
    EXPECT_EQ(unhedged.latencies.at(0).count(), unhedged_latency.count());
    EXPECT_EQ(unhedged.hedge_count, 0);
  }
}

TEST(Traffic, FirstOutputDecidesBetweenAttemptAndHedge) {
  for (const auto& [faults, expected_latency, expected_call_count] : {std::tuple{"'slow:1900ms'", 2'070ms, 2},
                                                                      {"'slow:3s', 'hang'", 3'170ms, 2},
                                                                      {"'hang', 'reset'", 2'270ms, 3},
                                                                      {"'hang', 'hang'", 5'170ms, 3}}) {
    const TrafficResult result = run_traffic(
        {.model = fmt::format("faults = [{}]", faults), .request_count = 1, .latency = "'150ms'"});
    EXPECT_EQ(result.latencies.at(0).count(), expected_latency.count()) << faults;
    EXPECT_EQ(result.call_count, expected_call_count) << faults;
  }
}

TEST(Traffic, PercentileIncludesUnansweredRequests) {
  const TrafficResult result =
      run_traffic({.model = "faults = ['invalid_request*2']", .request_count = 100, .latency = "'150ms'"});
  EXPECT_EQ(result.latencies.size(), 98U);
  EXPECT_EQ(result.get_percentile(98), 170ms);
  EXPECT_EQ(result.get_percentile(99), std::nullopt);
}

TEST(Traffic, PoolFollowsWeights) {
  const TrafficResult result =
      run_traffic({.model = "deployments = [{ id = 'east', weight = 3 }, { id = 'west', latency = '160ms' },"
                            "{ id = 'reserve', priority = 2, latency = '1ms' }]",
                   .latency = "'150ms'"});
  EXPECT_NEAR(static_cast<double>(std::ranges::count(result.latencies, 180ms)), 225, 45);
  EXPECT_EQ(result.latencies.front(), 170ms);
}

TEST(Traffic, SeedDeterminesResult) {
  const TrafficOptions options{.model = "fault_rate = 0.1"};
  EXPECT_EQ(run_traffic(options, 7).latencies, run_traffic(options, 7).latencies);
  EXPECT_NE(run_traffic(options, 7).latencies, run_traffic(options, 8).latencies);
}

TEST(Traffic, RejectsInvalidScenario) {
  for (const auto& [options, expected_message] : std::vector<std::pair<TrafficOptions, std::string>>{
           {{.traffic = "caller_fault = 'reset'"}, "requires callers of at least 2"},
           {{.traffic = "outage_fault = 'reset'"}, "traffic.outage_lasts"},
           {{.traffic = "callers = 2\ncaller_fault = 'rest'"}, "unknown name"},
           {{.traffic = "[herd]"}, "not allowed with [herd]"},
           {{.model = "faults = ['echo']"}, "\"echo\" is not supported with [traffic]"},
           {{.model = "deployments = []"}, "must have 1 to 64 entries"},
           {{.model = "deployments = [{ id = 'backup' }]"}, "\"backup\" is already"},
           {{.model = "fault_rate = 0.1\ndeployments = [{ id = 'east' }]"}, "set it on each deployment"}}) {
    const TrafficOptions& invalid_options = options;
    EXPECT_THAT([&] { run_traffic(invalid_options); },
                testing::ThrowsMessage<config::SettingsError>(testing::HasSubstr(expected_message)));
  }
}

TEST(Scenario, ParsesEveryBuiltInScenario) {
  for (const std::string_view scenario : list_built_in_scenarios()) {
    EXPECT_EQ(Scenario(find_built_in_scenario(scenario).value(), std::string(scenario)).traffic.has_value(),
              scenario.starts_with("traffic-"));
  }
}

}  // namespace
}  // namespace tsugi::sim
