#include <algorithm>
#include <array>
#include <span>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/commands.hpp"
#include "cli/text_table.hpp"
#include "json/writer.hpp"
#include "sim/herd.hpp"
#include "sim/simulator.hpp"
#include "sim/traffic.hpp"

namespace tsugi::cli {
namespace {

using sim::SimulationResult;
using sim::Strategy;

struct StrategyResult {
  Strategy strategy;
  SimulationResult run;
};

std::string read_scenario(const std::string& scenario) {
  if (const auto text = sim::find_built_in_scenario(scenario)) {
    return std::string(*text);
  }
  if (!std::filesystem::exists(scenario)) {
    throw UsageError(
        fmt::format("\"{}\" is neither a file nor a built-in scenario. The built-in ones are: {}", scenario,
                    fmt::join(sim::list_built_in_scenarios(), ", ")));
  }
  return config::read_text_file(scenario);
}

double to_seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

void write_seconds(json::Writer& writer, std::string_view key, Duration duration) {
  writer.add_member(key, json::Raw{fmt::format("{}", to_seconds(duration))});
}

std::string_view get_next_action(const AttemptRecord& row) {
  return row.repair ? name(*row.repair) : name(*row.ending);
}

std::string format_result_json(const StrategyResult& result) {
  const SimulationResult& run = result.run;
  std::string text;
  json::Writer writer(text);
  writer.begin_object().add_member("policy", name(result.strategy));
  writer.add_member("answered", run.answered).add_member("attempts", run.attempts);
  write_seconds(writer, "waited_s", run.waited);
  writer.add_member("submitted_tokens", run.submitted)
      .add_member("repair_tokens", run.repair_input)
      .begin_array("steps");
  for (const auto& [row, messages] : run.steps) {
    write_seconds(writer.begin_object(), "at_s", row.start_time.time_since_epoch());
    writer.add_member("kind", name(row.kind)).add_member("model", row.used_model);
    if (!row.deployment.empty()) {
      writer.add_member("deployment", row.deployment);
    }
    writer.add_member("messages", messages);
    writer.add_member("submitted_tokens", row.sent_tokens)
        .add_member("output_tokens", row.billed_usage.output);
    writer.add_member("status", row.status).add_member("class", name(*row.outcome));
    writer.add_member("action", get_next_action(row)).add_member("reason", row.reason);
    write_seconds(writer, "latency_s", row.latency);
    write_seconds(writer, "wait_s", row.wait);
    writer.end_object();
  }
  writer.end_array().end_object();
  return text;
}

std::string format_seconds(Duration duration) {
  return fmt::format("{} s", to_seconds(duration));
}

std::string format_step_table(const SimulationResult& run) {
  using enum TextTable::Align;
  TextTable table({{"at", right},
                   {"call"},
                   {"model"},
                   {"messages", right},
                   {"submitted", right},
                   {"status"},
                   {"class"},
                   {"then"}});
  int attempt = 0;
  for (const auto& [row, messages] : run.steps) {
    table.add_row(
        {format_seconds(row.start_time.time_since_epoch()),
         row.kind == CallKind::summary ? "summary" : std::to_string(++attempt),
         row.deployment.empty() ? row.used_model : fmt::format("{} ({})", row.used_model, row.deployment),
         std::to_string(messages), to_string(row.sent_tokens),
         row.status != 0 ? std::to_string(row.status) : "-", std::string(name(*row.outcome)),
         row.reason.empty() ? std::string(get_next_action(row)) : row.reason});
  }
  return table.str("  ");
}

std::string format_strategy_table(const std::vector<StrategyResult>& results) {
  using enum TextTable::Align;
  TextTable table({{"policy"},
                   {"answered"},
                   {"attempts", right},
                   {"waited", right},
                   {"submitted", right},
                   {"read by summarizer", right},
                   {"billed in", right},
                   {"billed out", right}});
  for (const auto& [strategy, run] : results) {
    Usage billed;
    for (const sim::SimulationStep& step : run.steps) {
      billed += step.row.billed_usage;
    }
    table.add_row({std::string(name(strategy)), run.answered ? "yes" : "no", std::to_string(run.attempts),
                   format_seconds(run.waited), to_string(run.submitted), to_string(run.repair_input),
                   to_string(billed.get_total_input()), to_string(billed.output)});
  }
  return table.str("  ");
}

void print_ratios(const SimulationResult& classify, const SimulationResult& blind) {
  const auto compute_ratio = [&](Tokens tokens) {
    return static_cast<double>(blind.submitted.count()) / static_cast<double>(tokens.count());
  };
  fmt::print(
      "\nblind submits {:.1f}x the tokens of classify, or {:.1f}x counting the summarizer's input.\n"
      "Submitted tokens are neither a price nor a speed: a refused request is usually not billed,\n"
      "and a summary call costs both money and time.\n",
      compute_ratio(classify.submitted), compute_ratio(classify.submitted + classify.repair_input));
}

struct MitigationResult {
  std::string_view mitigations;
  sim::HerdResult run;
};

std::string format_result_json(const sim::HerdScenario& herd, const std::vector<MitigationResult>& results) {
  std::string text;
  json::Writer writer(text);
  writer.begin_object().add_member("clients", herd.clients).begin_array("runs");
  for (const auto& [mitigations, run] : results) {
    writer.begin_object().add_member("defences", mitigations).add_member("answered", run.answered);
    writer.add_member("calls", run.calls).add_member("peak_calls_a_second", run.peak_calls_per_second);
    writer.add_member("clients_in_outage", run.clients_in_outage)
        .add_member("calls_in_outage", run.calls_in_outage);
    write_seconds(writer, "slowest_s", run.max_latency);
    writer.begin_array("calls_each_second");
    for (const int calls : run.calls_per_second) {
      writer.add_value(calls);
    }
    writer.end_array().end_object();
  }
  writer.end_array().end_object();
  return text;
}

/// One bar per `step` seconds, scaled to the maximum of `calls` in that interval.
std::string format_bars(std::span<const int> calls, std::size_t step, int peak) {
  constexpr auto glyphs = std::to_array<std::string_view>({" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"});
  constexpr int max_height = glyphs.size() - 1;
  std::string line;
  for (std::size_t index = 0; index < calls.size(); index += step) {
    const int max_calls = std::ranges::max(calls.subspan(index, std::min(step, calls.size() - index)));
    line += glyphs.at(static_cast<std::size_t>(((max_calls * max_height) + peak - 1) / peak));
  }
  return line;
}

void print_chart(const sim::HerdScenario& herd, const std::vector<MitigationResult>& results) {
  constexpr std::size_t columns = 76;
  std::size_t seconds = 1;
  int peak = 1;
  for (const MitigationResult& result : results) {
    seconds = std::max(seconds, result.run.calls_per_second.size());
    peak = std::max(peak, result.run.peak_calls_per_second);
  }
  const std::size_t step = (seconds + columns - 1) / columns;
  const auto to_column = [&](Duration offset) {
    return std::min(static_cast<std::size_t>(offset / std::chrono::seconds{1}) / step, columns);
  };
  const std::size_t start = to_column(herd.outage_start);
  fmt::print("Calls a second to the failing model. A column is {} s, and a full bar is {}.\n", step, peak);
  fmt::print("  {:23}{:{}}{:x<{}}\n", "outage", "", start, "",
             to_column(herd.outage_start + herd.outage_duration) - start);
  for (const auto& [mitigations, run] : results) {
    fmt::print("  {:23}{}\n", mitigations, format_bars(run.calls_per_second, step, peak));
  }
}

std::string format_herd_table(const sim::HerdScenario& herd, const std::vector<MitigationResult>& results) {
  using enum TextTable::Align;
  const auto format_ratio = [](int calls, int clients) {
    return clients == 0 ? "-" : fmt::format("{:.2f}x", static_cast<double>(calls) / clients);
  };
  TextTable table({{"defences"},
                   {"peak a second", right},
                   {"calls", right},
                   {"per client", right},
                   {"in the outage", right},
                   {"answered", right},
                   {"slowest", right}});
  for (const auto& [mitigations, run] : results) {
    table.add_row({std::string(mitigations), std::to_string(run.peak_calls_per_second),
                   std::to_string(run.calls), format_ratio(run.calls, herd.clients),
                   format_ratio(run.calls_in_outage, run.clients_in_outage),
                   fmt::format("{} of {}", run.answered, herd.clients),
                   fmt::format("{:.0f} s", to_seconds(run.max_latency))});
  }
  return table.str("  ");
}

void print_description(const sim::Scenario& scenario) {
  if (!scenario.description.empty()) {
    fmt::print("{}\n\n", escape_for_terminal(scenario.description));
  }
}

void run_herd(const sim::Scenario& scenario, const sim::HerdScenario& herd, const SimulateOptions& options) {
  std::vector<MitigationResult> results;
  results.reserve(sim::mitigation_presets.size());
  for (const sim::MitigationOptions& mitigations : sim::mitigation_presets) {
    results.push_back({mitigations.name, sim::simulate_herd(scenario, mitigations)});
  }
  if (options.json) {
    fmt::print("{}\n", format_result_json(herd, results));
    return;
  }
  print_description(scenario);
  print_chart(herd, results);
  fmt::print("\n{}", format_herd_table(herd, results));
}

struct TrafficRun {
  bool allows_hedging;
  sim::TrafficResult result;
};

std::string format_traffic_json(std::span<const TrafficRun> runs) {
  std::string text;
  json::Writer writer(text);
  const auto write_optional_seconds = [&](std::string_view key, std::optional<Duration> duration) {
    if (duration) {
      write_seconds(writer, key, *duration);
    } else {
      writer.add_member(key, nullptr);
    }
  };
  writer.begin_object().add_member("requests", runs.front().result.request_count).begin_array("runs");
  for (const auto& [allows_hedging, result] : runs) {
    writer.begin_object()
        .add_member("hedging", allows_hedging)
        .add_member("answered", result.latencies.size());
    write_optional_seconds("p50_s", result.get_percentile(50));
    write_optional_seconds("p99_s", result.get_percentile(99));
    writer.add_member("calls", result.call_count)
        .add_member("calls_per_request", result.get_calls_per_request());
    writer.add_member("hedges", result.hedge_count).add_member("fallback_calls", result.fallback_call_count);
    write_optional_seconds("failback_s", result.failback_delay);
    writer.end_object();
  }
  writer.end_array().end_object();
  return text;
}

std::string format_traffic_table(std::span<const TrafficRun> runs) {
  using enum TextTable::Align;
  const auto format_duration = [](std::optional<Duration> duration) {
    return duration ? fmt::format("{:.2f} s", to_seconds(*duration)) : "-";
  };
  TextTable table({{"hedging"},
                   {"answered", right},
                   {"p50", right},
                   {"p99", right},
                   {"calls a request", right},
                   {"hedges", right},
                   {"calls on the fallback", right},
                   {"failback", right}});
  for (const auto& [allows_hedging, result] : runs) {
    table.add_row({allows_hedging ? "on" : "off",
                   fmt::format("{} of {}", result.latencies.size(), result.request_count),
                   format_duration(result.get_percentile(50)), format_duration(result.get_percentile(99)),
                   fmt::format("{:.3f}", result.get_calls_per_request()), std::to_string(result.hedge_count),
                   std::to_string(result.fallback_call_count), format_duration(result.failback_delay)});
  }
  return table.str("  ");
}

void run_traffic(const sim::Scenario& scenario, const SimulateOptions& options) {
  std::vector<TrafficRun> runs;
  if (scenario.settings.health.hedging.enabled) {
    runs.push_back({true, sim::simulate_traffic(scenario)});
  }
  runs.push_back({false, sim::simulate_traffic(scenario, false)});
  if (options.json) {
    fmt::print("{}\n", format_traffic_json(runs));
    return;
  }
  print_description(scenario);
  fmt::print("{}", format_traffic_table(runs));
}

}  // namespace

int run_command(const SimulateOptions& options) {
  const sim::Scenario scenario(read_scenario(options.scenario), options.scenario);
  if (options.policy && (scenario.herd || scenario.traffic)) {
    throw UsageError(
        fmt::format("--policy does not apply to a scenario with a [{}]", scenario.herd ? "herd" : "traffic"));
  }
  if (scenario.traffic) {
    run_traffic(scenario, options);
    return exit_ok;
  }
  if (scenario.herd) {
    run_herd(scenario, *scenario.herd, options);
    return exit_ok;
  }
  std::vector<StrategyResult> results;
  for (const Strategy strategy : {Strategy::classify, Strategy::blind}) {
    if (!options.policy || *options.policy == name(strategy)) {
      results.push_back({strategy, sim::simulate(scenario, strategy)});
    }
  }
  if (options.json) {
    fmt::print("{}\n", format_result_json(results.front()));
    return exit_ok;
  }
  print_description(scenario);
  for (const StrategyResult& result : results) {
    fmt::print("Steps of {}\n{}\n", name(result.strategy), format_step_table(result.run));
  }
  fmt::print("Ledger\n{}", format_strategy_table(results));
  if (results.size() > 1 && results.front().run.repair_input > Tokens{}) {
    print_ratios(results.front().run, results.back().run);
  }
  return exit_ok;
}

}  // namespace tsugi::cli
