#include <algorithm>

#include <fmt/format.h>
#include <re2/re2.h>

#include "config/address.hpp"
#include "config/presets.hpp"
#include "config/sections.hpp"
#include "core/text.hpp"

namespace tsugi::config {
namespace {

// Error messages omit the URL, since it may contain a secret.

/// Substitutes the table's values for the placeholders in `url`. If `required`, a missing value is an error.
std::string expand_url_template(const Table& table, std::string url, bool required) {
  for (const std::string_view key : {"resource", "region", "project"}) {
    if (!contains(url, fmt::format("{{{}}}", key))) {
      continue;
    }
    std::string value = (required ? table.require(key) : table).get_string(key).value_or("unset");
    if (!RE2::FullMatch(value, "[A-Za-z0-9][-A-Za-z0-9]*")) {
      table.add_error(key, "must be a name of letters, digits and hyphens; for a full URL, set base_url");
      value = "unset";
    }
    RE2::GlobalReplace(&url, fmt::format(R"(\{{{}\}})", key), value);
  }
  // Vertex's global and multi-region locations use a different host format.
  RE2::Replace(&url, R"(//global-aiplatform\.)", "//aiplatform.");
  RE2::Replace(&url, R"(//(us|eu)-aiplatform\.)", R"(//aiplatform.\1.rep.)");
  return url;
}

}  // namespace

Endpoint read_base_url(const Table& table, const Preset* preset) {
  auto text = (preset == nullptr ? table.require("base_url") : table).get_string("base_url");
  if (preset != nullptr) {
    text = text.value_or(expand_url_template(table, preset->base_url, !table.has("base_url")));
  }
  if (!text) {
    return {};
  }
  const auto endpoint = parse_base_url(*text);
  if (!endpoint) {
    table.add_error("base_url", "must be an http:// or https:// URL with no user name, password or fragment");
    return {};
  }
  if (std::ranges::any_of(make_names("/chat/completions", "/v1/messages", "/v1/responses"),
                          [&](std::string_view suffix) { return endpoint->path.ends_with(suffix); })) {
    table.add_error("base_url", "must not include the endpoint path, such as /chat/completions");
  }
  return *endpoint;
}

std::string get_messages_base_path(std::string path, const Preset& preset) {
  constexpr std::string_view version = "/v1";
  if (path.ends_with(version)) {
    path.resize(path.size() - version.size());
  }
  return path.ends_with(preset.messages_path) ? path : path + preset.messages_path;
}

}  // namespace tsugi::config
