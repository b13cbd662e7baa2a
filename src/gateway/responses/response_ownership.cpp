#include "gateway/responses/response_ownership.hpp"

#include <algorithm>

namespace tsugi::gateway::responses {
namespace {

template <class Predicate>
const ProviderSpec* find_unique_provider(const config::Settings& settings, Predicate predicate) {
  const auto matches = [&](const ProviderSpec& provider) {
    return provider.dialect == Dialect::responses && predicate(provider);
  };
  return std::ranges::count_if(settings.providers, matches) == 1
             ? &*std::ranges::find_if(settings.providers, matches)
             : nullptr;
}

}  // namespace

bool is_shared_account(const config::Settings& settings, const ProviderSpec& provider) {
  return !settings.client_keys.empty() && !provider.uses_caller_key();
}

bool has_shared_account(const config::Settings& settings) {
  return std::ranges::any_of(settings.providers, [&](const ProviderSpec& provider) {
    return provider.dialect == Dialect::responses && is_shared_account(settings, provider);
  });
}

const ProviderSpec* find_default_owner(const config::Settings& settings) {
  const ProviderSpec* caller_key_provider =
      find_unique_provider(settings, [](const ProviderSpec& provider) { return provider.uses_caller_key(); });
  return caller_key_provider != nullptr || !settings.client_keys.empty()
             ? caller_key_provider
             : find_unique_provider(settings, [](const ProviderSpec& /*any*/) { return true; });
}

}  // namespace tsugi::gateway::responses
