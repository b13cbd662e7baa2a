#include "config/load.hpp"

#include <cstdlib>
#include <utility>

#include "config/proxy.hpp"
#include "config/sections.hpp"

namespace tsugi::config {
namespace {

std::shared_ptr<const Settings> read_settings(std::string_view text, std::string name,
                                              const LoadContext& context) {
  TomlFile file(text, std::move(name));
  const Table root = file.get_root();
  auto settings = std::make_shared<Settings>();
  read_server(root, *settings);
  read_store(root, context, *settings);
  read_recovery(root, *settings);
  read_admission(root, *settings);
  read_providers(root, context, *settings);
  read_models(root, *settings);
  read_keys(root, context, *settings);
  read_opening(root, *settings);
  read_spend(root, *settings);
  file.finish();
  build_client_views(*settings);
  if (context.secret_scope == SecretScope::keys) {
    apply_proxy(context.environment, *settings);
  }
  return settings;
}

std::shared_ptr<const Settings> read_settings_file(const std::filesystem::path& path,
                                                   const Environment& environment, SecretScope secret_scope) {
  return read_settings(
      read_text_file(path), path.string(),
      {.base_dir = path.parent_path(), .environment = environment, .secret_scope = secret_scope});
}

}  // namespace

std::optional<std::string> get_process_env(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value == nullptr ? std::nullopt : std::optional<std::string>{value};
}

std::shared_ptr<const Settings> load_settings(const std::filesystem::path& path,
                                              const Environment& environment) {
  return read_settings_file(path, environment, SecretScope::keys);
}

std::shared_ptr<const Settings> parse_settings(std::string_view text, const std::filesystem::path& base_dir,
                                               const Environment& environment) {
  return read_settings(text, "settings", {.base_dir = base_dir, .environment = environment});
}

std::shared_ptr<const Settings> make_default_settings(const Environment& environment) {
  return parse_settings("", {}, environment);
}

std::shared_ptr<const Settings> load_settings_without_keys(const std::filesystem::path& path,
                                                           const Environment& environment) {
  return read_settings_file(path, environment, SecretScope::store_password);
}

std::shared_ptr<const Settings> load_settings_without_secrets(const std::filesystem::path& path,
                                                              const Environment& environment) {
  return read_settings_file(path, environment, SecretScope::none);
}

}  // namespace tsugi::config
