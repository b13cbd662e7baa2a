#pragma once

#include <string_view>

#include "core/headers.hpp"
#include "core/model.hpp"
#include "dialect/reply.hpp"
#include "recovery/classifier/error_classifier.hpp"

namespace tsugi::recovery {

/// Classifies a non-streaming reply or an ended stream that had a success status.
Failure classify_reply(const ErrorClassifier& classifier, const dialect::Reply& reply, bool streamed);

/// Classifies a fully received response.
Failure classify_response(const ErrorClassifier& classifier, Dialect dialect, int status, Headers headers,
                          std::string_view body);

constexpr bool is_success(int status) {
  return status >= 200 && status < 300;
}

}  // namespace tsugi::recovery
