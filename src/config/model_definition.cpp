#include "config/model_definition.hpp"

#include <algorithm>

#include "config/catalog.hpp"
#include "config/settings.hpp"

namespace tsugi::config {

void DeploymentOverrides::apply_to(ModelSpec& model) const {
  assign(model.context_window, context_window);
  assign(model.max_output, max_output);
  model.price = price.apply_to(model.price);
}

ModelSpec ModelDefinition::make_model(std::string_view name) const {
  std::vector<ModelSpec> members;
  for (const Target& target : targets) {
    ModelSpec& member = members.emplace_back(ModelSpec{.name = std::string(name),
                                                       .id = target.id.value_or(std::string(name)),
                                                       .provider = target.provider,
                                                       .repairs = repairs,
                                                       .timeouts = timeouts,
                                                       .deployment = target.deployment});
    if (member.provider != nullptr) {
      fill_from_catalog(member);
      member.deployment.name = is_pool ? member.provider->name + '/' + member.id : "";
    }
    traits.apply_to(member);
    overrides.apply_to(member);
    target.overrides.apply_to(member);
  }
  ModelSpec model = members.front();
  if (is_pool) {
    model.deployments = std::move(members);
  }
  return model;
}

std::optional<ModelSpec> ModelPattern::make_match(std::string_view name) const {
  if (std::ranges::any_of(definition.targets, [&](const ModelDefinition::Target& target) {
        return target.provider != nullptr && !is_valid_model_id(*target.provider, name);
      })) {
    return std::nullopt;
  }
  ModelSpec model = definition.make_model(name);
  const auto is_other_model = [&](const ModelSpec* other) { return other != nullptr && other->name != name; };
  for_each_spec(model, [&](ModelSpec& spec) {
    spec.listed_name = prototype.name;
    std::ranges::copy_if(prototype.fallbacks, std::back_inserter(spec.fallbacks), is_other_model);
    spec.summarizer = is_other_model(prototype.summarizer) ? prototype.summarizer : nullptr;
  });
  // A match's prices are not validated at load, and under a spend limit a request checks only this one.
  if (std::ranges::any_of(model.deployments, [](const ModelSpec& member) { return !member.price; })) {
    model.price.reset();
  }
  return model;
}

}  // namespace tsugi::config
