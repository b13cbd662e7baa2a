#pragma once

#include "config/settings.hpp"

/// Decides which provider owns a stored response, and so whether the gateway must record it.
namespace tsugi::gateway::responses {

/// Client keys share one account at `provider`, which therefore cannot isolate them.
bool is_shared_account(const config::Settings& settings, const ProviderSpec& provider);

/// Returns true if any Responses provider has a shared account.
bool has_shared_account(const config::Settings& settings);

/// The provider, if any, whose responses need no record: an id without a record is looked up there.
const ProviderSpec* find_default_owner(const config::Settings& settings);

}  // namespace tsugi::gateway::responses
