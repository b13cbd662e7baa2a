#include "sim/herd.hpp"

#include <gtest/gtest.h>

namespace tsugi::sim {
namespace {

HerdResult run_herd(const MitigationOptions& mitigations, const std::string& herd = "",
                    const std::string& model = "") {
  const std::string text =
      "[request]\nmodel = 'm'\nhistory = [{ tokens = 100 }]\n"
      "[herd]\nclients = 600\nover = '20s'\nanswer_time = '4s'\noutage_lasts = '20s'\ncapacity = 90\n" +
      herd + "\n[models.m]\n" + model;
  return simulate_herd(Scenario(text, "test.toml"), mitigations);
}

TEST(Herd, SeedDeterminesResult) {
  const auto calls = [](const std::string& seed) {
    return run_herd({.jitter = true}, seed).calls_per_second;
  };
  EXPECT_EQ(calls("seed = 7"), calls("seed = 7"));
  EXPECT_NE(calls("seed = 7"), calls("seed = 8"));
}

TEST(Herd, RetryBudgetLimitsExtraCallsTo20Percent) {
  EXPECT_GT(run_herd({.jitter = true}).calls_in_outage, 600 * 3);
  const HerdResult result = run_herd({.jitter = true, .retry_budget = true});
  EXPECT_EQ(result.clients_in_outage, 600);
  EXPECT_LT(result.calls_in_outage, 600 * 1.2);
  EXPECT_EQ(result.answered, 600);
}

TEST(Herd, RetryBudgetNeverBlocksFallback) {
  const HerdResult result =
      run_herd({.jitter = true, .retry_budget = true}, "", "fallbacks = ['b']\n[models.b]");
  EXPECT_LT(result.calls, 600 * 1.2);
  EXPECT_EQ(result.answered, 600);
}

TEST(Herd, RejectsPerModelFaults) {
  EXPECT_THROW(run_herd({}, "", "faults = ['reset']"), config::SettingsError);
}

}  // namespace
}  // namespace tsugi::sim
