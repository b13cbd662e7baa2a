#include "config/settings.hpp"

#include <algorithm>
#include <cctype>
#include <utility>

#include "config/catalog.hpp"
#include "config/wildcard.hpp"
#include "core/text.hpp"

namespace tsugi::config {
namespace {

const ModelSpec* find_in_model_map(const ModelMap& models, std::string_view name) {
  const auto match = models.find(name);
  return match == models.end() ? nullptr : &match->second;
}

/// Returns null unless exactly one provider satisfies `predicate`.
template <class Predicate>
const ProviderSpec* find_unique_provider(const std::deque<ProviderSpec>& providers, Predicate predicate) {
  return std::ranges::count_if(providers, predicate) == 1 ? &*std::ranges::find_if(providers, predicate)
                                                          : nullptr;
}

/// Returns the provider for an unqualified model name.
const ProviderSpec* infer_provider(std::string_view id, Dialect client,
                                   const std::deque<ProviderSpec>& providers) {
  const auto supports_dialect = [&](const ProviderSpec& provider_spec) {
    return provider_spec.dialect == client && !provider_spec.model_in_path;
  };
  const auto lists_model = [&](const ProviderSpec& provider_spec) {
    return supports_dialect(provider_spec) && is_in_catalog(provider_spec, id);
  };
  const ProviderSpec* provider = find_unique_provider(providers, supports_dialect);
  return provider != nullptr ? provider : find_unique_provider(providers, lists_model);
}

}  // namespace

bool ClientKey::allows(const ModelSpec& model) const {
  return !models || std::ranges::any_of(
                        *models, [&](const std::string& entry) { return matches_key_entry(entry, model); });
}

bool matches_key_entry(std::string_view entry, const ModelSpec& model) {
  const auto is_qualified = [&](std::string_view text) {
    return model.provider != nullptr && text.starts_with(model.provider->name) &&
           text.substr(model.provider->name.size()).starts_with('/');
  };
  return matches_pattern(entry, model.name) && (!is_qualified(model.name) || is_qualified(entry));
}

bool is_valid_model_id(const ProviderSpec& provider, std::string_view id) {
  const auto is_path_safe = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || contains("-_.@", {&c, 1});
  };
  return !id.empty() &&
         (!provider.model_in_path || (std::ranges::all_of(id, is_path_safe) && !contains(id, "..")));
}

std::vector<const ModelSpec*> Settings::list_model_tables() const {
  std::vector<const ModelSpec*> specs;
  specs.reserve(models.size() + model_patterns.size());
  for (const auto& [name, model] : models) {
    specs.push_back(&model);
  }
  for (const ModelPattern& pattern : model_patterns) {
    specs.push_back(&pattern.prototype);
  }
  return specs;
}

const ModelSpec* Settings::find_model(std::string_view name) const {
  return find_in_model_map(models, name);
}

const ModelSpec* Settings::find_client_model(std::string_view name, Dialect client) const {
  return find_in_model_map(client_views[client], name);
}

const ProviderSpec* Settings::find_provider(std::string_view name) const {
  const auto match = provider_variants.find(name);
  return match == provider_variants.end() ? nullptr : match->second.front();
}

const ProviderSpec& Settings::get_provider_variant(const ProviderSpec& provider, Dialect client) const {
  const auto& variants = provider_variants.at(provider.name);
  const auto native = std::ranges::find(variants, client, &ProviderSpec::dialect);
  return native == variants.end() ? *variants.front() : **native;
}

const ProviderSpec* Settings::find_qualifying_provider(std::string_view name) const {
  const std::size_t slash = name.find('/');
  return slash == std::string_view::npos ? nullptr : find_provider(name.substr(0, slash));
}

std::optional<ModelSpec> Settings::parse_qualified_model(std::string_view name) const {
  const std::size_t slash = name.find('/');
  const ProviderSpec* provider = find_qualifying_provider(name);
  if (provider == nullptr || !is_valid_model_id(*provider, name.substr(slash + 1))) {
    return std::nullopt;
  }
  return make_provider_model(*provider, name.substr(slash + 1));
}

std::optional<ModelSpec> Settings::make_implied_model(std::string_view name) const {
  if (find_qualifying_provider(name) != nullptr) {
    return parse_qualified_model(name);
  }
  const auto match = std::ranges::find_if(model_patterns, [&](const ModelPattern& pattern) {
    return matches_pattern(pattern.prototype.name, name);
  });
  return match == model_patterns.end() || has_wildcard(name) ? std::nullopt : match->make_match(name);
}

std::optional<ModelSpec> Settings::find_listed_model(const ProviderSpec& provider,
                                                     std::string_view id) const {
  const ModelSpec* best_match = nullptr;
  std::string_view best_name;
  std::pair<bool, bool> best_rank;
  const auto rank_deployments = [&](const ModelSpec& model, std::string_view listed_name) {
    for (const ModelSpec& member : model.get_deployments()) {
      if (member.provider == nullptr || member.provider->name != provider.name ||
          remove_snapshot_date(member.id) != remove_snapshot_date(id)) {
        continue;
      }
      if (const std::pair rank{model_limits.contains(listed_name), member.id == id};
          best_match == nullptr || rank > best_rank) {
        best_match = &member;
        best_name = listed_name;
        best_rank = rank;
      }
    }
  };
  for (const auto& [name, model] : models) {
    rank_deployments(model, name);
  }
  // A model that is listed as `id` at this provider overrides the patterns.
  const auto pattern = std::ranges::find_if(model_patterns, [&](const ModelPattern& candidate) {
    return best_name != id && matches_pattern(candidate.prototype.name, id) &&
           std::ranges::any_of(candidate.prototype.get_deployments(), [&](const ModelSpec& member) {
             return member.provider != nullptr && member.provider->name == provider.name;
           });
  });
  std::optional<ModelSpec> pattern_match;
  if (pattern != model_patterns.end()) {
    rank_deployments(pattern_match.emplace(pattern->definition.make_model(id)), pattern->prototype.name);
  }
  if (best_match == nullptr) {
    return std::nullopt;
  }
  ModelSpec listed = *best_match;
  listed.listed_name = best_name;
  return listed;
}

ModelSpec Settings::make_provider_model(const ProviderSpec& provider, std::string_view id) const {
  ModelSpec model = make_default_model(provider.name + '/' + std::string(id), id, &provider);
  const std::optional<ModelSpec> listed = find_listed_model(provider, id);
  if (!listed) {
    return model;
  }
  model.listed_name = listed->listed_name;
  // The catalog may price another snapshot differently.
  if (listed->id == id || !model.price) {
    model.context_window = listed->context_window;
    model.max_output = listed->max_output;
    model.price = listed->price;
    model.price_factors = listed->price_factors;
    model.tool_fees = listed->tool_fees;
    model.max_image_tokens = listed->max_image_tokens;
    model.max_tokens_caps_reasoning = listed->max_tokens_caps_reasoning;
  }
  return model;
}

std::optional<ModelSpec> Settings::make_unlisted_model(std::string_view name, Dialect client) const {
  if (models.contains(name)) {
    return std::nullopt;
  }
  if (auto model = make_implied_model(name)) {
    return adapt_to_client(std::move(*model), client);
  }
  const ProviderSpec* provider = has_models() ? nullptr : infer_provider(name, client, providers);
  if (provider == nullptr) {
    return std::nullopt;
  }
  return adapt_to_client(make_default_model(name, provider), client);
}

ModelSpec Settings::make_default_model(std::string_view name, std::string_view id,
                                       const ProviderSpec* provider) const {
  ModelSpec model{
      .name = std::string(name), .id = std::string(id), .provider = provider, .timeouts = timeouts};
  if (provider != nullptr) {
    fill_from_catalog(model);
  }
  return model;
}

}  // namespace tsugi::config
