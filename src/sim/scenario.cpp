#include "sim/scenario.hpp"

#include <algorithm>
#include <limits>
#include <stdexcept>

#include <fmt/format.h>

#include "config/sections.hpp"
#include "embedded/scenarios.hpp"
#include "sim/call_plan.hpp"

namespace tsugi::sim {
namespace {

constexpr int max_group_messages = 10'000;
constexpr int max_request_count = 100'000;
constexpr int max_deployment_weight = 1'000'000;
constexpr Duration max_scenario_duration = std::chrono::hours{1};

std::string_view get_scenario_name(const EmbeddedFile& file) {
  return file.name.substr(0, file.name.rfind('.'));
}

/// Records a validation error under `key` if no model is called `name`.
const ModelSpec* find_model(const Scenario& scenario, const config::Table& table, std::string_view key,
                            std::string_view name) {
  std::vector<std::string_view> names;
  names.reserve(scenario.models.size());
  for (const ModelSpec& model : scenario.models) {
    names.emplace_back(model.name);
  }
  return table.check_one_of(key, name, names) ? &*std::ranges::find(scenario.models, name, &ModelSpec::name)
                                              : nullptr;
}

void check_traffic_fault(const config::Table& table, std::string_view key, const Fault& fault) {
  if (!can_plan_fault(fault.kind)) {
    table.add_error(key, fmt::format("\"{}\" is not supported with [traffic], whose calls have no content",
                                     name(fault.kind)));
  }
}

/// Reads the script of the mock model `id`, and applies its token limits to `model`.
void read_mock_model(const config::Table& table, const std::string& id, const MockModelConfig& inherited,
                     ModelSpec& model, Scenario& scenario) {
  const auto [it, is_new] = scenario.script.models.emplace(id, read_model_script(table, inherited));
  const ModelScript& script = it->second;
  if (!is_new) {
    table.add_error("id", fmt::format("\"{}\" is already the name of a model or the id of a deployment", id));
  }
  model.id = id;
  model.context_window = script.config.context_window;
  model.max_output = script.config.max_output;
  if (scenario.traffic) {
    for (const Fault& fault : script.faults.sequence) {
      check_traffic_fault(table, "faults", fault);
    }
    for (const Fault& fault : script.faults.random_faults) {
      check_traffic_fault(table, "random_faults", fault);
    }
  }
}

void read_deployments(const config::Table& table, ModelSpec& pool, Scenario& scenario) {
  for (const std::string_view key : {"faults", "fault_rate", "random_faults", "seed"}) {
    if (table.has(key)) {
      table.add_error(key, "not allowed with deployments; set it on each deployment");
    }
  }
  const auto tables = table.get_tables("deployments");
  if (tables.empty() || tables.size() > max_deployments) {
    table.add_error("deployments", fmt::format("must have 1 to {} entries", max_deployments));
    return;
  }
  std::vector<ModelSpec> deployments(tables.size(), pool);
  for (std::size_t index = 0; index < tables.size(); ++index) {
    const config::Table& entry = tables[index];
    ModelSpec& model = deployments[index];
    read_mock_model(entry, entry.require("id").get_string("id").value_or(""),
                    scenario.script.get_model_config(pool.id), model, scenario);
    model.deployment.name = scenario.provider.name + "/" + model.id;
    config::assign(model.deployment.weight, entry.get_int("weight", 1, max_deployment_weight));
    config::assign(model.deployment.priority, entry.get_int("priority", 1, std::numeric_limits<int>::max()));
  }
  pool = deployments.front();
  pool.deployments = std::move(deployments);
}

void read_models(const config::Table& root, Scenario& scenario) {
  const auto tables = root.require("models").get_named_tables("models");
  for (const auto& [name, table] : tables) {
    scenario.models.push_back(
        {.name = name, .provider = &scenario.provider, .timeouts = scenario.settings.timeouts});
    read_mock_model(table, name, {}, scenario.models.back(), scenario);
  }
  for (std::size_t index = 0; index < tables.size(); ++index) {
    const config::Table& table = tables[index].second;
    for (const std::string_view key : {"faults", "fault_rate", "deployments"}) {
      if (scenario.herd && table.has(key)) {
        table.add_error(key, "not allowed with [herd], which simulates only outage and capacity");
      }
    }
    config::assign(scenario.models[index].prefill, table.get_bool("prefill"));
    for (const std::string& name : table.get_strings("fallbacks").value_or(std::vector<std::string>{})) {
      if (name == tables[index].first) {
        table.add_error("fallbacks", "a model cannot be its own fallback");
      }
      scenario.models[index].fallbacks.push_back(find_model(scenario, table, "fallbacks", name));
    }
    if (table.has("deployments")) {
      read_deployments(table, scenario.models[index], scenario);
    }
  }
}

/// Divides the tokens of `group` evenly among its messages.
void read_history_group(const config::Table& group, recovery::HistoryTokenCounts& history) {
  Tokens remaining = group.require("tokens").get_tokens("tokens").value_or(Tokens{});
  for (int messages = group.get_int("messages", 1, max_group_messages).value_or(1); messages > 0;
       --messages) {
    history.entries.push_back({.tokens = remaining / messages});
    remaining -= history.entries.back().tokens;
  }
}

void read_request(const config::Table& request, Scenario& scenario) {
  if (const auto name = request.require("model").get_string("model")) {
    scenario.model = find_model(scenario, request, "model", *name);
  }
  scenario.max_tokens = request.get_tokens("budget");
  config::assign(scenario.streamed, request.get_bool("stream"));
  config::assign(scenario.summary_tokens, request.get_tokens("summary_tokens"));
  config::assign(scenario.history.fixed, request.get_tokens("fixed_tokens", Tokens{}));
  const auto groups = request.get_tables("history");
  if (groups.empty()) {
    request.add_error("history", "needs at least one group, such as { messages = 4, tokens = 2000 }");
  }
  for (const config::Table& group : groups) {
    read_history_group(group, scenario.history);
  }
}

std::optional<Duration> read_duration(const config::Table& table, std::string_view key) {
  const auto value = table.get_duration(key, Duration{});
  if (value > max_scenario_duration) {
    table.add_error(key, "must be at most 1h");
  }
  return value;
}

std::optional<std::int64_t> read_seed(const config::Table& table) {
  return table.get_int64("seed", 0, std::numeric_limits<std::int64_t>::max());
}

HerdScenario read_herd(const config::Table& table) {
  for (const std::string_view key : {"clients", "over", "outage_lasts", "capacity"}) {
    table.require(key);
  }
  HerdScenario herd;
  config::assign(herd.clients, table.get_int("clients", 1, max_request_count));
  config::assign(herd.arrival_period, read_duration(table, "over"));
  config::assign(herd.response_latency, read_duration(table, "answer_time"));
  config::assign(herd.outage_start, read_duration(table, "outage_at"));
  config::assign(herd.outage_duration, read_duration(table, "outage_lasts"));
  config::assign(herd.capacity, table.get_int("capacity", 1, max_request_count));
  config::assign(herd.seed, read_seed(table));
  return herd;
}

std::optional<Fault> read_traffic_fault(const config::Table& table, std::string_view key) {
  const auto text = table.get_string(key);
  if (!text) {
    return std::nullopt;
  }
  try {
    const Fault fault = parse_fault(*text);
    check_traffic_fault(table, key, fault);
    if (fault.call_count > 1) {
      table.add_error(key, "applies to every call, so it takes no `*` count");
    }
    return fault;
  } catch (const std::invalid_argument& error) {
    table.add_error(key, error.what());
    return std::nullopt;
  }
}

TrafficScenario read_traffic(const config::Table& table) {
  TrafficScenario traffic;
  config::assign(traffic.rate, table.require("rate").get_number("rate", 0.01, 10'000));
  config::assign(traffic.warm_up_count, table.get_int("warm_up", 0, max_request_count));
  config::assign(traffic.request_count, table.require("requests").get_int("requests", 1, max_request_count));
  config::assign(traffic.caller_count, table.get_int("callers", 1, max_request_count));
  traffic.caller_fault = read_traffic_fault(table, "caller_fault");
  if (traffic.caller_fault && traffic.caller_count < 2) {
    table.add_error("caller_fault",
                    "requires callers of at least 2, since the failing caller is not measured");
  }
  if (table.has("outage_at") || table.has("outage_fault")) {
    table.require("outage_lasts");
  }
  config::assign(traffic.outage_start, read_duration(table, "outage_at"));
  config::assign(traffic.outage_duration, read_duration(table, "outage_lasts"));
  config::assign(traffic.outage_fault, read_traffic_fault(table, "outage_fault"));
  if (const config::Table slow = table.get_table("slow_calls"); slow.exists()) {
    config::assign(traffic.slow_calls.rate, slow.require("rate").get_number("rate", 0, 1));
    config::assign(traffic.slow_calls.factor, slow.require("factor").get_int("factor", 1, 1'000));
    config::assign(traffic.slow_calls.in_warm_up, slow.get_bool("in_warm_up"));
  }
  config::assign(traffic.seed, read_seed(table));
  return traffic;
}

}  // namespace

Scenario::Scenario(std::string_view text, const std::string& file_name) {
  config::TomlFile file(text, file_name);
  const config::Table root = file.get_root();
  config::assign(description, root.get_string("description"));
  config::read_recovery(root, settings);
  config::read_admission(root, settings);
  if (const config::Table table = root.get_table("herd"); table.exists()) {
    herd = read_herd(table);
  }
  if (const config::Table table = root.get_table("traffic"); table.exists()) {
    traffic = read_traffic(table);
    if (herd) {
      root.add_error("traffic", "not allowed with [herd]");
    }
  }
  read_models(root, *this);
  read_request(root.get_table("request"), *this);
  file.finish();
}

std::vector<std::string_view> list_built_in_scenarios() {
  std::vector<std::string_view> names;
  std::ranges::transform(embedded::scenarios(), std::back_inserter(names), get_scenario_name);
  return names;
}

std::optional<std::string_view> find_built_in_scenario(std::string_view name) {
  const auto files = embedded::scenarios();
  const auto it = std::ranges::find(files, name, get_scenario_name);
  return it == files.end() ? std::nullopt : std::optional{it->text};
}

}  // namespace tsugi::sim
