#pragma once

#include <optional>
#include <string>

#include "dialect/request.hpp"

namespace tsugi::recovery {

/// Returns why `model` cannot serve `request`, ignoring size.
std::optional<std::string> find_incompatibility(const dialect::Request& request, const ModelSpec& model);

}  // namespace tsugi::recovery
