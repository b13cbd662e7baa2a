#include "gateway/admission/model_access.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "config/catalog.hpp"
#include "core/text.hpp"
#include "gateway/admission/spend_accounts.hpp"
#include "recovery/model_compatibility.hpp"

namespace tsugi::gateway {
namespace {

/// For a model that the provider chooses. It has no price unless the catalog lists every candidate.
ModelSpec find_most_expensive_model(const config::Settings& settings, const ProviderSpec& provider) {
  // A router's catalog is larger, and its most expensive model would exceed any limit.
  constexpr std::size_t max_candidates = 100;
  const std::vector<std::string_view> ids = config::get_catalog_ids(provider);
  ModelSpec most_expensive{.provider = &provider};
  for (std::size_t index = 0; ids.size() <= max_candidates && index < ids.size(); ++index) {
    ModelSpec model = settings.make_provider_model(provider, ids[index]);
    if (model.price &&
        (!most_expensive.price || model.price->rates.output > most_expensive.price->rates.output)) {
      most_expensive = std::move(model);
    }
  }
  return most_expensive;
}

bool may_use_id(const config::Settings& settings, const config::ClientKey& key, const ProviderSpec& provider,
                const std::string& id) {
  const auto grants_id = [&](const ModelSpec& model) {
    return key.allows(model) && std::ranges::any_of(model.get_deployments(), [&](const ModelSpec& member) {
             return member.id == id && member.provider->name == provider.name;
           });
  };
  const auto grants_id_unlisted = [&](const std::string& name) {
    const auto model = settings.make_unlisted_model(name, provider.dialect);
    return model && grants_id(*model);
  };
  return !id.empty() && (std::ranges::any_of(settings.models,
                                             [&](const auto& listed) { return grants_id(listed.second); }) ||
                         grants_id_unlisted(provider.name + '/' + id) || grants_id_unlisted(id) ||
                         (!settings.has_models() && std::ranges::count(*key.models, id) > 0));
}

}  // namespace

std::vector<recovery::ResolvedAdditionalModel> resolve_additional_models(const config::Settings& settings,
                                                                         const dialect::Request& request,
                                                                         const ModelSpec& model) {
  std::vector<recovery::ResolvedAdditionalModel> models;
  if (model.provider->dialect == request.get_codec().dialect) {
    for (dialect::AdditionalModel& entry : dialect::read_additional_models(request)) {
      ModelSpec resolved = entry.id.empty() ? find_most_expensive_model(settings, *model.provider)
                                            : settings.make_provider_model(*model.provider, entry.id);
      models.push_back({std::move(entry), std::move(resolved)});
    }
  }
  return models;
}

std::optional<dialect::ApiError> check_additional_models(const config::Settings& settings,
                                                         const Caller& caller,
                                                         const dialect::Request& request,
                                                         const ModelSpec& model) {
  const bool is_restricted = caller.key != nullptr && caller.key->models;
  const bool needs_price = get_lowest_limit(settings, caller).has_value();
  if (!is_restricted && !needs_price) {
    return std::nullopt;
  }
  const auto models = resolve_additional_models(settings, request, model);
  if (models.size() > dialect::max_additional_models) {
    return dialect::ApiError{.status = 400,
                             .code = "invalid_body",
                             .message = fmt::format("The request names more than {} models besides `model`.",
                                                    dialect::max_additional_models)};
  }
  for (const recovery::ResolvedAdditionalModel& additional : models) {
    const dialect::AdditionalModel& entry = additional.entry;
    const auto make_error = [&](const char* code, std::string_view reason) {
      const std::string subject = entry.id.empty()
                                      ? "a model of its choice"
                                      : fmt::format("the model `{}`", get_utf8_prefix(entry.id, 200));
      return dialect::ApiError{
          .status = 403,
          .code = code,
          .message = fmt::format("`{}` lets the provider run {}, which {}.", entry.field, subject, reason)};
    };
    if (is_restricted && !may_use_id(settings, *caller.key, *model.provider, entry.id)) {
      return make_error("model_not_allowed", "is not allowed for this client key");
    }
    if (needs_price && !additional.model.price) {
      return make_error("model_has_no_price", "has no price, so the spend limit could not count it");
    }
  }
  return std::nullopt;
}

std::optional<std::string> find_incompatibility(const RequestContext& context, const ModelSpec& model) {
  const bool is_requested_provider = model.provider == &context.requested_provider;
  if (context.request.get_features().provider_state && !is_requested_provider) {
    return "the request depends on state stored at another provider";
  }
  if (const auto error =
          check_additional_models(*context.gateway.settings, context.caller, context.request, model)) {
    return fmt::format("the request names an additional model that fails the check {} there", error->code);
  }
  if (model.provider->uses_caller_key() && !(is_requested_provider && context.caller.has_provider_key)) {
    return "the caller has no key for its provider";
  }
  return recovery::find_incompatibility(context.request, model);
}

}  // namespace tsugi::gateway
