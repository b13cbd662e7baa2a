#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "core/failure.hpp"
#include "core/headers.hpp"

namespace tsugi::recovery {

/// Classifies provider errors. Immutable and thread-safe. The built-in patterns are compiled on first use, to
/// keep startup fast.
class ErrorClassifier {
 public:
  /// Throws `std::invalid_argument` if a pattern is not valid RE2 or a rule's class is `ok`.
  explicit ErrorClassifier(std::span<const ClassifierRule> user_rules = {});

  /// Accepts an HTTP error response or, with status 200, the JSON of an error event, a failed Responses
  /// object or event, or a body that contains an error. Never returns `ok`.
  Failure classify(int status, Headers headers, std::string_view body) const;

 private:
  struct UserRules;
  std::shared_ptr<const UserRules> user_rules_;
};

/// Returns the provider's message in an error `body`, without other gateways' wrappers. Returns one line of
/// plain text for an HTML page, and an empty string if there is no message.
std::string extract_error_message(std::string_view body);

}  // namespace tsugi::recovery
