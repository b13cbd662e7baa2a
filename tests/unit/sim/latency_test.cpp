#include "sim/latency.hpp"

#include <algorithm>

#include <gmock/gmock.h>

#include "sim/response.hpp"

namespace tsugi::sim {
namespace {

using namespace std::chrono_literals;

std::vector<double> draw_latencies(std::string_view script_text, std::size_t count) {
  Script script = parse_script(script_text, "test.toml");
  std::vector<double> latencies(count);
  std::ranges::generate(latencies, [&] { return static_cast<double>(script.next_latency("m").count()); });
  return latencies;
}

TEST(Latency, IsUniformWithinTheRange) {
  auto latencies = draw_latencies("latency = ['100ms', '200ms']", 10'000);
  std::ranges::sort(latencies);
  EXPECT_EQ(latencies.front(), 100);
  EXPECT_EQ(latencies.back(), 200);
  EXPECT_NEAR(latencies[2'500], 125, 2);
}

TEST(Latency, SpreadIsTheSigmaOfALogNormalFactor) {
  auto latencies = draw_latencies("latency = '1s'\nlatency_spread = 1\n[models.m]", 100'000);
  std::ranges::sort(latencies);
  EXPECT_NEAR(latencies[50'000], 1'000, 20);
  EXPECT_NEAR(latencies[99'000], 10'240, 400);
  EXPECT_EQ(std::ranges::max(draw_latencies("latency = '24h'\nlatency_spread = 5", 100)), 86'400'000);
}

TEST(Latency, SeedFixesTheDraws) {
  const std::string script = "latency = ['1s', '2s']\nlatency_spread = 0.5\n";
  EXPECT_THAT(draw_latencies(script, 3), testing::ElementsAre(940, 3450, 1101));
  EXPECT_NE(draw_latencies(script + "seed = 2", 3), draw_latencies(script, 3));
}

TEST(Latency, DoesNotChangeTheFaultSequence) {
  Script without_latency = parse_script("fault_rate = 0.5", "test.toml");
  Script with_latency = parse_script("fault_rate = 0.5\nlatency = ['1s', '2s']", "test.toml");
  for (int call = 0; call < 100; ++call) {
    with_latency.next_latency("m");
    ASSERT_EQ(with_latency.next_fault("m").kind, without_latency.next_fault("m").kind);
  }
}

TEST(Latency, OptionOverridesTheTopLevelButNotAModel) {
  Script script = parse_script("latency = '1s'\n[models.a]\n[models.b]\nlatency = '3s'", "test.toml", {}, {},
                               LatencyRange{2s, 2s});
  EXPECT_EQ(script.next_latency("a"), 2s);
  EXPECT_EQ(script.next_latency("b"), 3s);
  EXPECT_EQ(script.next_latency("unlisted"), 2s);
}

TEST(Latency, ErrorsTakeATenthAndSlowAddsItsDelay) {
  const auto get_delay = [](std::string_view fault_text) {
    const Fault fault = parse_fault(fault_text);
    return apply_latency(make_generation_response({}, fault, {.streamed = true}), fault, 1s)
        .first_output_delay;
  };
  EXPECT_EQ(get_delay("ok"), 1s);
  EXPECT_EQ(get_delay("slow:2s*3"), 3s);
  EXPECT_EQ(get_delay("error_event@2"), 1s);
  for (const std::string_view fault : {"overloaded", "rate_limited:5s", "reset", "error_event"}) {
    EXPECT_EQ(get_delay(fault), 100ms) << fault;
  }
}

TEST(Latency, InvalidValuesNameTheCause) {
  for (const auto& [text, message] : std::initializer_list<std::pair<const char*, const char*>>{
           {"latency = ['2s', '1s']", "latency: the minimum 2s exceeds the maximum 1s"},
           {"latency = ['1s', '2s', '3s']", "not 3 values"},
           {"latency = '25h'", R"(not "25h")"},
           {"latency_spread = -1", "from 0 to 5"},
           {"faults = ['slow']", "slow requires a delay"}}) {
    EXPECT_THAT([&] { parse_script(text, "test.toml"); },
                testing::ThrowsMessage<config::SettingsError>(testing::HasSubstr(message)));
  }
}

}  // namespace
}  // namespace tsugi::sim
