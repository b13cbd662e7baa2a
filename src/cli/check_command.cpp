#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/commands.hpp"
#include "cli/model_cells.hpp"
#include "cli/text_table.hpp"
#include "config/address.hpp"
#include "config/load.hpp"

namespace tsugi::cli {
namespace {

std::string describe_key_source(const ProviderSpec& provider) {
  if (provider.keyless) {
    return "none";
  }
  if (provider.get_current_key) {
    return "from a file";
  }
  return provider.uses_caller_key() ? "the caller's" : "from the environment";
}

std::string format_provider_table(const config::Settings& settings) {
  TextTable table({{"provider"}, {"dialect"}, {"base URL"}, {"key"}, {"idempotent"}});
  for (const ProviderSpec& provider : settings.providers) {
    table.add_row({provider.name, std::string(name(provider.dialect)),
                   config::format_display_url(provider.endpoint), describe_key_source(provider),
                   provider.idempotent ? "yes" : "no"});
  }
  return table.str();
}

std::string format_fallback_names(const ModelSpec& model) {
  std::string names;
  for (const ModelSpec* fallback : model.fallbacks) {
    names.append(names.empty() ? "" : ", ").append(fallback->name);
  }
  return names.empty() ? "-" : names;
}

std::string format_model_table(const config::Settings& settings) {
  if (!settings.has_models()) {
    return "No models are listed, so a name is PROVIDER/ID, or goes to the provider of the client's "
           "dialect.\n";
  }
  using enum TextTable::Align;
  TextTable table({{"model"},
                   {"provider"},
                   {"id"},
                   {"window", right},
                   {"max output", right},
                   {"price in/out", right},
                   {"fallbacks"},
                   {"summarizer"},
                   {"repairs"}});
  for (const ModelSpec* model : settings.list_model_tables()) {
    for (const ModelSpec& member : model->get_deployments()) {
      const std::string provider = model->deployments.empty()
                                       ? member.provider->name
                                       : fmt::format("{} (weight {}, priority {})", member.provider->name,
                                                     member.deployment.weight, member.deployment.priority);
      table.add_row({member.name, provider, member.id, format_tokens_cell(member.context_window),
                     format_tokens_cell(member.max_output), format_price_cell(member.price),
                     format_fallback_names(member),
                     member.summarizer != nullptr ? member.summarizer->name : member.name,
                     member.repairs == RepairSet::get_all() ? "all" : to_string(member.repairs)});
    }
  }
  return table.str();
}

std::string format_key_table(const config::Settings& settings) {
  using enum TextTable::Align;
  TextTable table({{"client key"}, {"daily limit", right}, {"session limit", right}, {"models"}});
  for (const config::ClientKey& key : settings.client_keys) {
    table.add_row({key.name, format_limit(key.limit),
                   format_limit(key.session_limit ? key.session_limit : settings.spend.session_limit),
                   key.models ? fmt::format("{}", fmt::join(*key.models, ", ")) : "all"});
  }
  return settings.client_keys.empty() ? "There are no client keys, so any caller is accepted.\n"
                                      : table.str();
}

std::string format_session_opening(const std::optional<config::SessionOpening>& opening) {
  if (!opening) {
    return "off";
  }
  return fmt::format("model: {}, calls: {}, {}, calls with no session: {}",
                     escape_for_terminal(opening->model->name), opening->call_count,
                     opening->expose_model_name ? "disclosed" : "not disclosed",
                     opening->require_session ? "refused" : "not forced");
}

void print_admission(const config::Settings& settings) {
  const config::SpendSettings& spend = settings.spend;
  fmt::print("state     {}\n", settings.store.redis ? config::format_display_url(*settings.store.redis)
                                                    : fmt::format("embedded, with up to {} MiB of content",
                                                                  settings.store.max_content_bytes >> 20U));
  fmt::print("spend     daily limit: {}, session limit: {}, extra reserve: {}, time zone: {}\n",
             format_limit(spend.limit), format_limit(spend.session_limit), to_string(spend.extra_reserve),
             spend.calendar.get_zone_name());
  if ((!settings.has_models() || !settings.model_patterns.empty()) && (spend.limit || spend.session_limit)) {
    fmt::print("          Calls to models that the catalog has no price for will be refused.\n");
  }
  fmt::print("opening   {}\n", format_session_opening(settings.opening));
  fmt::print("operator  routes are {}\n", settings.operator_key ? "on" : "off");
  if (!settings.server.allowed_hosts.empty()) {
    fmt::print("hosts     {}\n", fmt::join(settings.server.allowed_hosts, ", "));
  }
}

}  // namespace

int run_command(const CheckOptions& options) {
  const auto settings = config::load_settings(options.config, config::get_process_env);
  const Policy& policy = settings->policy;
  fmt::print("{} is valid.\n\n", escape_for_terminal(options.config.string()));
  fmt::print("listen    {}\n", config::format_host_port(settings->server.host, settings->server.port));
  fmt::print("threads   {}\n", settings->server.threads);
  fmt::print("ledger    {}\n", escape_for_terminal(settings->store.path.string()));
  fmt::print("recovery  attempts: {}, deadline: {}, waits: {} to {}, own rules: {}\n", policy.max_attempts,
             to_string(policy.deadline), to_string(policy.backoff), to_string(policy.max_backoff),
             settings->rules.size());
  print_admission(*settings);
  fmt::print("\n{}\n{}\n{}", format_provider_table(*settings), format_model_table(*settings),
             format_key_table(*settings));
  return exit_ok;
}

}  // namespace tsugi::cli
