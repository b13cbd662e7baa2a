#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "config/error.hpp"
#include "config/settings.hpp"

namespace tsugi::config {

/// Looks up an environment variable.
using Environment = std::function<std::optional<std::string>(const std::string& name)>;

/// The `Environment` of this process.
std::optional<std::string> get_process_env(const std::string& name);

// Each of these throws `SettingsError`.

std::shared_ptr<const Settings> load_settings(const std::filesystem::path& path,
                                              const Environment& environment);
/// Relative paths in `text` are resolved against `base_dir`.
std::shared_ptr<const Settings> parse_settings(std::string_view text, const std::filesystem::path& base_dir,
                                               const Environment& environment);
/// Equivalent to parsing an empty file.
std::shared_ptr<const Settings> make_default_settings(const Environment& environment);

/// For commands that use the store and call no provider. Of the secrets, only the store's password is read.
std::shared_ptr<const Settings> load_settings_without_keys(const std::filesystem::path& path,
                                                           const Environment& environment);

/// For commands that only display the settings.
std::shared_ptr<const Settings> load_settings_without_secrets(const std::filesystem::path& path,
                                                              const Environment& environment);

}  // namespace tsugi::config
