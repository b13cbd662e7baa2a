#include "config/presets.hpp"

#include <algorithm>

#include "embedded/provider_data.hpp"

namespace tsugi::config {
namespace {

Preset read_preset(const std::string& preset_name, const Table& table) {
  Preset preset{.provider = {.name = preset_name, .preset = preset_name},
                .models = ModelTraits(table.get_table("models"))};
  read_provider_traits(table, preset.provider);
  assign(preset.provider.keyless, table.get_bool("keyless"));
  assign(preset.base_url, table.require("base_url").get_string("base_url"));
  assign(preset.dialects, table.require("dialects").get_enums<Dialect>("dialects"));
  assign(preset.messages_path, table.get_string("messages_path"));
  assign(preset.key_variable, table.get_string("api_key_env"));
  assign(preset.catalog, table.get_string("catalog"));
  return preset;
}

}  // namespace

const std::map<std::string, Preset, std::less<>>& get_presets() {
  static const auto presets = [] {
    TomlFile file(get_data_file("presets.toml"), "presets.toml");
    std::map<std::string, Preset, std::less<>> rows;
    for (const std::string& key : file.get_root().get_keys()) {
      rows.emplace(key, read_preset(key, file.get_root().get_table(key)));
    }
    file.finish();
    return rows;
  }();
  return presets;
}

const Preset* find_preset(std::string_view name) {
  const auto match = get_presets().find(name);
  return match == get_presets().end() ? nullptr : &match->second;
}

std::string_view get_data_file(std::string_view name) {
  const auto files = embedded::provider_data();
  const auto file = std::ranges::find(files, name, &EmbeddedFile::name);
  return file == files.end() ? std::string_view{} : file->text;
}

}  // namespace tsugi::config
