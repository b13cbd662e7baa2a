#pragma once

#include "config/load.hpp"

namespace tsugi::config {

/// Routes each https:// provider through `HTTPS_PROXY`, unless `NO_PROXY` matches it. Throws `SettingsError`
/// if a provider needs the proxy and its URL is invalid.
void apply_proxy(const Environment& environment, Settings& settings);

}  // namespace tsugi::config
