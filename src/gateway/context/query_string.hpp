#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace tsugi::gateway {

using Query = std::map<std::string, std::string>;

/// Decodes a form-encoded query; the first of duplicate keys wins. Absent if a `%` escape is malformed.
std::optional<Query> parse_query(std::string_view text);

std::string get_parameter(const Query& query, const std::string& key, const std::string& default_value = {});

}  // namespace tsugi::gateway
