#include <algorithm>

#include <fmt/format.h>
#include <re2/re2.h>

#include "config/sections.hpp"
#include "core/text.hpp"

namespace tsugi::config {

bool is_valid_header_value(std::string_view value) {
  return std::ranges::all_of(value, [](char c) { return c >= ' ' && c <= '~'; });
}

std::optional<std::string> LoadContext::read_secret(const Table& table, std::string_view key,
                                                    SecretScope kind) const {
  const auto variable = table.get_string(key);
  return variable ? std::optional{read_secret_variable(*variable, table, key, kind)} : std::nullopt;
}

std::string LoadContext::read_secret_variable(const std::string& variable, const Table& table,
                                              std::string_view key, SecretScope kind) const {
  if (!RE2::FullMatch(variable, R"([A-Za-z_]\w*)")) {
    table.add_error(key, "must be the name of an environment variable, not the key itself");
    return "";
  }
  if (secret_scope < kind) {
    return "";
  }
  std::string value{trim(environment(variable).value_or(""))};
  // A long mixed-case name may be an API key entered by mistake.
  const bool is_safe_to_print = variable.size() < 24 || !RE2::PartialMatch(variable, "[a-z]");
  const std::string_view display_name = is_safe_to_print ? std::string_view{variable} : "that it names";
  if (value.empty()) {
    table.add_error(key, fmt::format("the environment variable {} is unset or empty", display_name));
  } else if (kind == SecretScope::keys && !is_valid_header_value(value)) {
    table.add_error(key, fmt::format("the environment variable {} is not printable ASCII", display_name));
  }
  return value;
}

void read_ca_file(const Table& table, const LoadContext& context, std::string_view tls_error,
                  Origin& origin) {
  const auto path = context.read_path(table, "ca_file");
  if (!path) {
    return;
  }
  origin.ca_file = path->string();
  try {
    if (!contains(read_text_file(*path), "CERTIFICATE-----")) {
      table.add_error("ca_file", fmt::format("{}: contains no PEM certificate", origin.ca_file));
    } else if (!origin.tls && !origin.host.empty()) {
      table.add_error("ca_file", tls_error);
    }
  } catch (const SettingsError& error) {
    table.add_error("ca_file", error.what());
  }
}

}  // namespace tsugi::config
