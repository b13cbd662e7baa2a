#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/price.hpp"
#include "config/traits.hpp"

namespace tsugi::config {

/// Calls `visit` with `model` and with each of its deployments.
template <class Visitor>
void for_each_spec(ModelSpec& model, Visitor visit) {
  visit(model);
  for (ModelSpec& member : model.deployments) {
    visit(member);
  }
}

/// The keys that both a model and one of its deployments may set.
struct DeploymentOverrides {
  std::optional<Tokens> context_window;
  std::optional<Tokens> max_output;
  PriceOverride price;

  void apply_to(ModelSpec& model) const;
};

/// A `[models.NAME]` table, before the catalog is applied.
struct ModelDefinition {
  struct Target {
    /// Null only in invalid settings.
    const ProviderSpec* provider = nullptr;
    /// Absent: the model's name.
    std::optional<std::string> id;
    Deployment deployment;
    DeploymentOverrides overrides;
  };

  /// Not empty. Has one element unless `is_pool`.
  std::vector<Target> targets;
  bool is_pool = false;
  DeploymentOverrides overrides;
  ModelTraits traits;
  RepairSet repairs;
  Timeouts timeouts;

  /// Returns the model called `name`, without fallbacks and summarizer.
  ModelSpec make_model(std::string_view name) const;
};

/// A model whose name has a wildcard.
struct ModelPattern {
  ModelDefinition definition;
  /// Has the pattern as its name, and the fallbacks and summarizer of every match.
  ModelSpec prototype;

  /// Returns the model for `name`, which must match. Absent if `name` is not a valid id at every provider.
  std::optional<ModelSpec> make_match(std::string_view name) const;
};

}  // namespace tsugi::config
