#include "sim/simulator.hpp"

#include <gmock/gmock.h>

#include "sim/mock_reply.hpp"

namespace tsugi::sim {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::ThrowsMessage;

sim::SimulationResult run_scenario(std::string_view text, Strategy strategy = Strategy::classify) {
  return simulate(Scenario(text, "test.toml"), strategy);
}

std::string make_scenario(const std::string& model, const std::string& request = "") {
  return "[request]\nmodel = 'm'\nhistory = [{ messages = 9, tokens = 9000 }]\n" + request +
         "\n[models.m]\n" + model;
}

TEST(Simulator, BuiltInScenariosMatchExpectedResults) {
  using enum Strategy;
  struct Row {
    std::string_view scenario;
    Strategy strategy;
    bool answered;
    int attempts;
    Duration waited;
    std::int64_t submitted;
    std::int64_t repair_input = 0;
  };
  for (const Row& row : std::vector<Row>{
           {"overflow", classify, true, 2, 0s, 236'750, 172'300},
           {"overflow", blind, false, 5, 31s, 1'019'000},
           {"transient-overload", classify, true, 2, 1s, 49'200},
           {"transient-overload", blind, true, 2, 1s, 49'200},
           {"persistent-overload", classify, true, 4, 3s, 98'400},
           {"persistent-overload", blind, false, 5, 31s, 123'000},
           {"invalid-request", classify, false, 1, 0s, 24'600},
           {"invalid-request", blind, false, 5, 31s, 123'000},
           {"truncation", classify, true, 2, 0s, 49'200},
           {"truncation", blind, false, 1, 0s, 24'600},
           {"rate-limit", classify, true, 2, 7s, 49'200},
           {"quota", classify, true, 2, 0s, 49'200},
           {"large-budget", classify, true, 2, 0s, 49'200},
           {"silent-stream", classify, true, 2, 0s, 49'200},
       }) {
    const auto result = run_scenario(find_built_in_scenario(row.scenario).value(), row.strategy);
    EXPECT_EQ(std::tuple(result.answered, result.attempts, result.waited.count(), result.submitted.count(),
                         result.repair_input.count()),
              std::tuple(row.answered, row.attempts, row.waited.count(), row.submitted, row.repair_input))
        << row.scenario << " " << name(row.strategy);
  }
}

TEST(Simulator, ContinuationProducesExactText) {
  for (const auto& [scenario, repair, attempts, length] :
       {std::tuple{"cut-stream", Repair::resume, 2, 2'000},
        {"stalled-stream", Repair::resume, 2, 2'000},
        {"model-cap", Repair::continue_output, 3, 10'000}}) {
    const auto result = run_scenario(find_built_in_scenario(scenario).value());
    EXPECT_EQ(std::tuple(result.answered, result.steps.front().row.repair, result.attempts),
              std::tuple(true, repair, attempts))
        << scenario;
    EXPECT_TRUE(result.text == make_synthetic_text(Tokens{length})) << scenario;
  }
}

TEST(Simulator, DiscardsContinuationThatRestarts) {
  for (const auto& [fault, length] : {std::pair{"start_over", 24}, {"start_over*2", 15}, {"echo", 24}}) {
    const auto result =
        run_scenario(make_scenario(std::string("faults = ['cut@15', '") + fault + "']", "stream = true"));
    EXPECT_EQ(result.answered, length == 24) << fault;
    EXPECT_EQ(result.text, make_synthetic_text(Tokens{length})) << fault;
  }
}

TEST(Simulator, OverflowRetriesWithSummaryAndLastSixMessages) {
  const SimulationStep retry = run_scenario(find_built_in_scenario("overflow").value()).steps.back();
  EXPECT_EQ(retry.message_count, 7U);
  EXPECT_EQ(retry.row.sent_tokens, Tokens{32'950});
}

TEST(Simulator, AppliesScenarioRecoverySettings) {
  const auto result = run_scenario(
      make_scenario("faults = ['hang', 'reset']\n[recovery]\nbackoff = '3s'\nreply_timeout = '20s'"));
  EXPECT_TRUE(result.answered);
  EXPECT_EQ(result.waited, 9s);
  EXPECT_EQ(result.steps.back().row.start_time, WallTime{29s});
}

TEST(Simulator, FailsOverWithinPoolWithoutBackoff) {
  const auto result = run_scenario(find_built_in_scenario("pool-failover").value());
  std::vector<std::pair<std::string, Duration>> calls;
  calls.reserve(result.steps.size());
  for (const SimulationStep& step : result.steps) {
    calls.emplace_back(step.row.deployment, step.row.latency);
  }
  EXPECT_THAT(calls, testing::ElementsAre(std::pair{"mock/east", 150ms}, std::pair{"mock/west", 150ms},
                                          std::pair{"mock/reserve", 2s}));
  EXPECT_TRUE(result.answered);
  EXPECT_EQ(result.waited, 0s);
}

TEST(Simulator, AppliesLatencyUntilTimeout) {
  for (const auto& [fault, expected_latency, expected_class] : {std::tuple{"ok", 1s, FailureClass::ok},
                                                                {"slow:19s", 20s, FailureClass::ok},
                                                                {"slow:20s", 20s, FailureClass::timeout}}) {
    const auto result = run_scenario(make_scenario(std::string("latency = '1s'\nfaults = ['") + fault +
                                                   "']\n[recovery]\nreply_timeout = '20s'"));
    EXPECT_EQ(result.steps.front().row.latency, expected_latency) << fault;
    EXPECT_EQ(result.steps.front().row.outcome, expected_class) << fault;
  }
}

TEST(Simulator, FailsWhenCompactionIsInsufficient) {
  for (const std::string& text :
       {make_scenario("window = 1000"), make_scenario("window = 8000", "summary_tokens = 9000")}) {
    const auto result = run_scenario(text);
    EXPECT_FALSE(result.answered);
    EXPECT_EQ(result.attempts, 1);
  }
}

TEST(Scenario, ReportsErrorLineNumber) {
  for (const std::string invalid_line : {"windw = 5", "faults = ['overloded']", "fallbacks = ['x']",
                                         "fallbacks = ['m']", "random_faults = []"}) {
    EXPECT_THAT([&] { run_scenario(make_scenario(invalid_line)); },
                ThrowsMessage<config::SettingsError>(HasSubstr("test.toml:6")));
  }
  EXPECT_THROW(run_scenario(""), config::SettingsError);
  EXPECT_THROW(run_scenario("[request]\nmodel = 'm'\nhistory = [{ tokens = 1 }]\n[models]"),
               config::SettingsError);
}

TEST(Fault, RejectsInvalidSyntax) {
  for (const char* text :
       {"", "nope", "auth:2s", "rate_limited:2", "auth@1", "cut@-1", "cut@", "cut*0", "cut*x"}) {
    EXPECT_THROW(parse_fault(text), std::invalid_argument) << text;
  }
}

TEST(Script, InjectsModelFaultsBeforeDefaultFaults) {
  Script script =
      parse_script("faults = ['auth', 'reset']\n[models.m]\nfaults = ['overloaded*2']", "test.toml");
  using enum FaultKind;
  for (const auto& [model, kind] :
       {std::pair{"m", overloaded}, {"x", auth}, {"m", overloaded}, {"m", reset}, {"m", ok}}) {
    EXPECT_EQ(script.next_fault(model).kind, kind);
  }
}

TEST(Script, SamplesFaultsByRateAndSeed) {
  const auto sample_faults = [](const std::string& seed) {
    Script script = parse_script("fault_rate = 0.3\nseed = " + seed, "test.toml");
    std::vector<FaultKind> kinds(2000);
    std::ranges::generate(kinds, [&] { return script.next_fault("m").kind; });
    return kinds;
  };
  EXPECT_NEAR(static_cast<double>(std::ranges::count(sample_faults("7"), FaultKind::ok)), 1400, 80);
  EXPECT_EQ(sample_faults("7"), sample_faults("7"));
  EXPECT_NE(sample_faults("7"), sample_faults("8"));
}

}  // namespace
}  // namespace tsugi::sim
