#include <array>

#include <pwd.h>
#include <unistd.h>

#include "config/sections.hpp"
#include "core/text.hpp"

namespace tsugi::config {

std::optional<std::filesystem::path> LoadContext::get_home_directory() const {
  if (const auto variable = environment("HOME"); variable && variable->starts_with('/')) {
    return *variable;
  }
  passwd entry{};
  passwd* match = nullptr;
  std::array<char, 16384> buffer{};
  getpwuid_r(geteuid(), &entry, buffer.data(), buffer.size(), &match);
  if (match == nullptr || !std::string_view{match->pw_dir}.starts_with('/')) {
    return std::nullopt;
  }
  return match->pw_dir;
}

std::optional<std::filesystem::path> LoadContext::read_path(const Table& table, std::string_view key) const {
  const auto text = table.get_string(key);
  if (!text) {
    return std::nullopt;
  }
  if (text->empty() || text->ends_with('/') || contains(*text, {"\0", 1})) {
    table.add_error(key, "must name a file");
    return std::nullopt;
  }
  if (!text->starts_with("~/")) {
    return std::filesystem::absolute(base_dir / *text);
  }
  if (const auto home_directory = get_home_directory()) {
    return *home_directory / text->substr(2);
  }
  table.add_error(key, "starts with ~, but this user has no home directory");
  return std::nullopt;
}

}  // namespace tsugi::config
