#include "config/sections.hpp"

namespace tsugi::config {
namespace {

/// Returns the dialect in which a fallback, summarizer or opening model serves `client`. A model that cannot
/// combine tools and reasoning on Chat uses Responses, unless it needs the caller's key, which is bound to
/// the client's dialect.
Dialect select_auxiliary_dialect(const ModelSpec& auxiliary, Dialect client) {
  const bool is_limited_on_chat = client == Dialect::chat && !auxiliary.chat_tools_with_reasoning;
  return is_limited_on_chat && !auxiliary.provider->uses_caller_key() ? Dialect::responses : client;
}

void set_dialect(const Settings& settings, Dialect client, ModelSpec& spec) {
  spec.provider = &settings.get_provider_variant(*spec.provider, client);
  // Each reasoning mode is valid only in certain dialects.
  const bool in_messages = spec.provider->dialect == Dialect::messages;
  if (in_messages && spec.reasoning == Reasoning::effort) {
    spec.reasoning = Reasoning::unknown;
  } else if (!in_messages && (spec.reasoning == Reasoning::budget || spec.reasoning == Reasoning::adaptive)) {
    spec.reasoning = Reasoning::effort;
  }
}

void link_view(const Settings& settings, Dialect client, ModelSpec& spec) {
  const auto get_view = [&](const ModelSpec& auxiliary) {
    return client == Dialect::chat && !auxiliary.deployments.empty()
               ? &settings.auxiliary_chat_pools.at(auxiliary.name)
               : settings.find_client_model(auxiliary.name, select_auxiliary_dialect(auxiliary, client));
  };
  for (const ModelSpec*& fallback : spec.fallbacks) {
    fallback = get_view(*fallback);
  }
  if (spec.summarizer != nullptr) {
    spec.summarizer = get_view(*spec.summarizer);
  }
}

ModelSpec adapt_auxiliary(const Settings& settings, ModelSpec model, Dialect client) {
  for_each_spec(model, [&](ModelSpec& spec) {
    set_dialect(settings, select_auxiliary_dialect(spec, client), spec);
    link_view(settings, client, spec);
  });
  return model;
}

}  // namespace

ModelSpec Settings::adapt_to_client(ModelSpec model, Dialect client) const {
  for_each_spec(model, [&](ModelSpec& spec) {
    set_dialect(*this, client, spec);
    link_view(*this, client, spec);
  });
  return model;
}

void build_client_views(Settings& settings) {
  constexpr std::array clients{Dialect::chat, Dialect::messages, Dialect::responses};
  // Views point at each other, so all are inserted before any is adapted.
  for (const ModelMap* models : {&settings.models, &settings.implied_models}) {
    for (const auto& entry : *models) {
      for (const Dialect client : clients) {
        settings.client_views[client].insert(entry);
      }
      if (!entry.second.deployments.empty()) {
        settings.auxiliary_chat_pools.insert(entry);
      }
    }
  }
  for (auto& [model_name, pool] : settings.auxiliary_chat_pools) {
    pool = adapt_auxiliary(settings, pool, Dialect::chat);
  }
  for (const Dialect client : clients) {
    for (auto& [model_name, model] : settings.client_views[client]) {
      model = settings.adapt_to_client(model, client);
    }
    if (settings.opening) {
      settings.opening->model_by_dialect[client] = adapt_auxiliary(settings, settings.opening_model, client);
    }
  }
}

}  // namespace tsugi::config
