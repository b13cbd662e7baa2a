#include "sim/script.hpp"

#include <limits>
#include <stdexcept>
#include <vector>

namespace tsugi::sim {
namespace {

/// Bounds memory: a reply is built in full, with one event per token.
constexpr Tokens max_answer_tokens{200'000};
constexpr double max_latency_spread = 5;

std::deque<Fault> read_faults(const config::Table& table, std::string_view key,
                              const std::vector<std::string>& defaults = {}) {
  std::deque<Fault> faults;
  for (const std::string& text : table.get_strings(key).value_or(defaults)) {
    try {
      faults.push_back(parse_fault(text));
    } catch (const std::invalid_argument& error) {
      table.add_error(key, error.what());
    }
  }
  return faults;
}

FaultPlan read_fault_plan(const config::Table& table, std::uint64_t seed) {
  FaultPlan plan{
      .sequence = read_faults(table, "faults"),
      .rate = table.get_number("fault_rate", 0, 1).value_or(0),
      .random_faults =
          read_faults(table, "random_faults", {"overloaded", "server_error", "rate_limited", "reset"}),
      .generator = std::mt19937_64(seed),
  };
  if (plan.random_faults.empty()) {
    table.add_error("random_faults", "must name at least one fault");
  }
  return plan;
}

std::optional<LatencyRange> read_latency_range(const config::Table& table) {
  std::optional<std::vector<std::string>> texts;
  if (table.has_list("latency")) {
    texts = table.get_strings("latency");
  } else if (const auto text = table.get_string("latency")) {
    texts.emplace(1, *text);
  }
  try {
    return texts ? std::optional{parse_latency_range(*texts)} : std::nullopt;
  } catch (const std::invalid_argument& error) {
    table.add_error("latency", error.what());
    return std::nullopt;
  }
}

}  // namespace

std::optional<Fault> FaultPlan::next_fault() {
  if (!sequence.empty()) {
    const Fault fault = sequence.front();
    if (fault.call_count && --*sequence.front().call_count == 0) {
      sequence.pop_front();
    }
    return fault;
  }
  // Standard distributions differ between library implementations, and a seed must be portable.
  constexpr std::uint64_t resolution = 1'000'000;
  if (static_cast<double>(generator() % resolution) < rate * resolution) {
    return random_faults[generator() % random_faults.size()];
  }
  return std::nullopt;
}

const MockModelConfig& Script::get_model_config(std::string_view model) const {
  const auto it = models.find(model);
  return it == models.end() ? defaults.config : it->second.config;
}

Fault Script::next_fault(std::string_view model) {
  const auto it = models.find(model);
  const auto model_fault = it == models.end() ? std::nullopt : it->second.faults.next_fault();
  return model_fault ? *model_fault : defaults.faults.next_fault().value_or(Fault{});
}

Duration Script::next_latency(std::string_view model) {
  const auto it = models.find(model);
  ModelScript& script = it == models.end() ? defaults : it->second;
  return draw_latency(script.config.latency, script.config.latency_spread, script.latency_generator);
}

ModelScript read_model_script(const config::Table& table, MockModelConfig inherited) {
  const auto seed = static_cast<std::uint64_t>(
      table.get_int64("seed", 0, std::numeric_limits<std::int64_t>::max()).value_or(1));
  // The complement is never a valid `seed`, so latencies are independent of every fault sequence.
  ModelScript model{.config = inherited,
                    .faults = read_fault_plan(table, seed),
                    .latency_generator = std::mt19937_64(~seed)};
  config::assign(model.config.context_window, table.get_tokens("window"));
  config::assign(model.config.max_output, table.get_tokens("max_output"));
  config::assign(model.config.chunk_interval, table.get_duration("pace", Duration{}));
  config::assign(model.config.latency, read_latency_range(table));
  config::assign(model.config.latency_spread, table.get_number("latency_spread", 0, max_latency_spread));
  if (const auto answer = table.get_int64("answer_tokens", 1, max_answer_tokens.count())) {
    model.config.answer_tokens = Tokens{*answer};
  }
  if (const auto preamble = table.get_int64("preamble_tokens", 0, max_answer_tokens.count())) {
    model.config.preamble_tokens = Tokens{*preamble};
  }
  return model;
}

Script parse_script(std::string_view text, const std::string& file_name, std::optional<Tokens> context_window,
                    std::optional<Tokens> max_output, std::optional<LatencyRange> latency) {
  config::TomlFile file(text, file_name);
  Script script{.defaults = read_model_script(file.get_root(), {})};
  config::assign(script.defaults.config.context_window, context_window);
  config::assign(script.defaults.config.max_output, max_output);
  config::assign(script.defaults.config.latency, latency);
  for (const auto& [name, table] : file.get_root().get_named_tables("models")) {
    script.models.emplace(name, read_model_script(table, script.defaults.config));
  }
  file.finish();
  return script;
}

}  // namespace tsugi::sim
