#pragma once

#include <optional>
#include <string>

#include "dialect/request.hpp"
#include "dialect/request_encode_options.hpp"

namespace tsugi::dialect {

/// Returns a feature of `request` that affects the reply and that `target` cannot represent.
std::optional<std::string> find_untranslatable_feature(const Request& request, Dialect target);

/// Returns the body of `request` in the dialect of `target.model`.
std::string translate_request(const Request& request, const RequestEncodeOptions& target);

}  // namespace tsugi::dialect
