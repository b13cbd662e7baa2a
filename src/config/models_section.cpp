#include <algorithm>

#include <fmt/format.h>

#include "config/sections.hpp"
#include "config/suggest.hpp"
#include "config/wildcard.hpp"

namespace tsugi::config {
namespace {

constexpr int max_deployment_weight = 1'000'000;
constexpr int max_deployment_priority = 1000;

const ProviderSpec* read_model_provider(const Table& table, const Settings& settings) {
  const auto provider_name = table.require("provider").get_string("provider");
  const ProviderSpec* provider = provider_name ? settings.find_provider(*provider_name) : nullptr;
  if (provider_name && provider == nullptr) {
    table.check_one_of("provider", *provider_name, get_keys(settings.provider_variants));
  }
  return provider;
}

RepairSet read_repairs(const Table& table) {
  const auto choices = table.get_enums<Repair>("repairs");
  if (!choices) {
    return RepairSet::get_all();
  }
  RepairSet repairs;
  for (const Repair repair : *choices) {
    repairs.add(repair);
  }
  return repairs;
}

DeploymentOverrides read_overrides(const Table& table) {
  return {.context_window = table.get_tokens("window"),
          .max_output = table.get_tokens("max_output"),
          .price = PriceOverride(table.get_table("price"))};
}

/// Reads one `[models.NAME]` table, apart from its limits and its references to other models.
struct ModelDefinitionReader {
  const Settings& settings;
  const Table& table;
  const std::string& model_name;

  /// `source` is the table of the model or of one deployment.
  std::optional<std::string> read_id(const Table& source) const {
    if (has_wildcard(model_name) && source.has("id")) {
      source.add_error(
          "id", "cannot be set if the model's name has a wildcard, since the requested name is the id");
      return std::nullopt;
    }
    return source.get_string("id");
  }

  /// Validates the id of `target`, and returns its price before the deployment's own `price` is applied.
  std::optional<Price> check_target(const Table& source, const ModelDefinition::Target& target) const {
    const std::string id = target.id.value_or(model_name);
    if (target.provider != nullptr && !has_wildcard(model_name) && !is_valid_model_id(*target.provider, id)) {
      source.add_error(
          "id", id.empty() ? "must not be empty"
                           : "is part of a URL path, so it may contain only letters, digits and - _ . @");
    }
    return read_price(table.get_table("price"), settings.make_default_model(id, target.provider).price);
  }

  ModelDefinition::Target read_single_target() const {
    const auto qualified = table.has("provider") ? std::nullopt : settings.parse_qualified_model(model_name);
    ModelDefinition::Target target{
        .provider = qualified ? qualified->provider : read_model_provider(table, settings),
        .id = read_id(table)};
    if (qualified && !target.id) {
      target.id = qualified->id;
    }
    check_target(table, target);
    return target;
  }

  std::vector<ModelDefinition::Target> read_deployments() const {
    if (table.has("provider")) {
      table.add_error("deployments",
                      "cannot be set together with provider; list that provider as a deployment");
    }
    const std::optional<std::string> default_id = read_id(table);
    std::vector<ModelDefinition::Target> targets;
    for (const Table& entry : table.get_tables("deployments")) {
      ModelDefinition::Target target{.provider = read_model_provider(entry, settings),
                                     .id = default_id,
                                     .overrides = read_overrides(entry)};
      assign(target.id, read_id(entry));
      assign(target.deployment.weight, entry.get_int("weight", 1, max_deployment_weight));
      assign(target.deployment.priority, entry.get_int("priority", 1, max_deployment_priority));
      read_price(entry.get_table("price"), check_target(entry, target));
      const std::string id = target.id.value_or(model_name);
      if (target.provider != nullptr &&
          std::ranges::any_of(targets, [&](const ModelDefinition::Target& other) {
            return other.provider == target.provider && other.id.value_or(model_name) == id;
          })) {
        entry.add_error("provider", fmt::format("\"{}/{}\" is listed twice", target.provider->name, id));
      }
      targets.push_back(std::move(target));
    }
    if (targets.empty() || targets.size() > max_deployments) {
      table.add_error(
          "deployments",
          fmt::format("must have 1 to {} entries, such as {{ provider = \"NAME\" }}", max_deployments));
      targets.resize(1);
    }
    return targets;
  }

  ModelDefinition read() const {
    const bool is_pool = table.has("deployments");
    ModelDefinition definition{.targets = is_pool ? read_deployments() : std::vector{read_single_target()},
                               .is_pool = is_pool,
                               .overrides = read_overrides(table),
                               .traits = ModelTraits(table),
                               .repairs = read_repairs(table),
                               .timeouts = settings.timeouts};
    read_timeouts(table, definition.timeouts);
    return definition;
  }
};

void add_model(const Table& root, const std::string& model_name, const Table& table, Settings& settings) {
  ModelDefinition definition =
      ModelDefinitionReader{.settings = settings, .table = table, .model_name = model_name}.read();
  ModelSpec model = definition.make_model(model_name);
  check_has_key(table, "deployments", model, model);
  if (const RateLimitConfig limits = read_limits(table); limits.has_limit()) {
    settings.model_limits.emplace(model_name, limits);
  }
  if (!has_wildcard(model_name)) {
    settings.models.emplace(model_name, std::move(model));
    return;
  }
  if (const ProviderSpec* provider = settings.find_qualifying_provider(model_name)) {
    root.get_table("models").add_error(
        model_name,
        fmt::format("would never match, since a name that starts with \"{}/\" is read as PROVIDER/ID",
                    provider->name));
  }
  const auto count_literals = [](const ModelPattern& entry) {
    return std::ranges::count_if(entry.prototype.name, [](char c) { return c != '*'; });
  };
  ModelPattern pattern{.definition = std::move(definition), .prototype = std::move(model)};
  const auto position = std::ranges::upper_bound(settings.model_patterns, count_literals(pattern),
                                                 std::greater{}, count_literals);
  settings.model_patterns.insert(position, std::move(pattern));
}

/// Resolves one model's fallback and summarizer names.
struct ModelReferenceResolver {
  Settings& settings;
  const Table& table;
  ModelSpec& model;

  const ModelSpec* resolve(std::string_view key, std::string_view other_name) const {
    const ModelSpec* other = resolve_model(table, key, other_name, settings);
    if (other != nullptr) {
      check_has_key(table, key, *other, model);
    }
    return other;
  }

  void link() const {
    for (const std::string& other_name :
         table.get_strings("fallbacks").value_or(std::vector<std::string>{})) {
      const ModelSpec* fallback = resolve("fallbacks", other_name);
      if (fallback == &model) {
        table.add_error("fallbacks", "a model cannot be its own fallback");
      } else if (std::ranges::count(model.fallbacks, fallback) > 0) {
        table.add_error("fallbacks", fmt::format("\"{}\" is listed twice", other_name));
      } else if (fallback != nullptr) {
        model.fallbacks.push_back(fallback);
      }
    }
    if (const auto other_name = table.get_string("summarizer"); other_name && *other_name != model.name) {
      model.summarizer = resolve("summarizer", *other_name);
    }
    for (ModelSpec& member : model.deployments) {
      member.fallbacks = model.fallbacks;
      member.summarizer = model.summarizer;
    }
  }
};

}  // namespace

const ModelSpec* resolve_model(const Table& table, std::string_view key, std::string_view name,
                               Settings& settings) {
  if (const ModelSpec* listed = settings.find_model(name)) {
    return listed;
  }
  if (has_wildcard(name)) {
    table.add_error(key, fmt::format("\"{}\" has a wildcard, but must name one model", name));
    return nullptr;
  }
  if (auto model = settings.make_implied_model(name)) {
    return &settings.implied_models.emplace(name, std::move(*model)).first->second;
  }
  if (const std::size_t slash = name.find('/'); slash == std::string_view::npos) {
    table.check_one_of(key, name, get_keys(settings.models));
  } else if (table.check_one_of(key, name.substr(0, slash), get_keys(settings.provider_variants))) {
    table.add_error(key, fmt::format("\"{}\" does not end in a valid id for its provider", name));
  }
  return nullptr;
}

bool check_has_key(const Table& table, std::string_view key, const ModelSpec& auxiliary,
                   const ModelSpec& requested) {
  const auto members = auxiliary.get_deployments();
  const auto member = std::ranges::find_if(members, [&](const ModelSpec& spec) {
    return requested.provider != nullptr && spec.provider != nullptr &&
           spec.provider->name != requested.provider->name && spec.provider->uses_caller_key();
  });
  if (member == members.end()) {
    return true;
  }
  table.add_error(
      key,
      fmt::format("\"{}\" would have no key, since a caller's key is sent only to the {}provider of "
                  "the requested model, such as \"{}\"; give providers.{} an api_key_env, or keyless = true",
                  auxiliary.deployments.empty() ? auxiliary.name : member->deployment.name,
                  requested.deployments.empty() ? "" : "first ", requested.name, member->provider->name));
  return false;
}

void read_models(const Table& root, Settings& settings) {
  const auto tables = root.get_named_tables("models");
  for (const auto& [model_name, table] : tables) {
    add_model(root, model_name, table, settings);
  }
  const auto link_model = [&](ModelSpec& model) {
    ModelReferenceResolver{
        .settings = settings, .table = root.get_table("models").get_table(model.name), .model = model}
        .link();
  };
  for (auto& [model_name, model] : settings.models) {
    link_model(model);
  }
  for (ModelPattern& pattern : settings.model_patterns) {
    link_model(pattern.prototype);
  }
  // A match may have been created before its pattern's fallbacks and summarizer were resolved.
  for (auto& [model_name, model] : settings.implied_models) {
    assign(model, settings.make_implied_model(model_name));
  }
}

}  // namespace tsugi::config
