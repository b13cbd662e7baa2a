#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tsugi::recovery {

/// The content of an error body and its nested errors, excluding echoed request data.
struct ErrorText {
  /// The innermost message, verbatim.
  std::string message;
  /// All messages, one per line.
  std::string messages;
  /// All codes, types and reasons, one per line.
  std::string codes;
  /// The most deeply nested part of `messages` and `codes`. Empty if there is no nested error.
  std::string innermost_messages;
  std::string innermost_codes;
  /// The top-level part of `codes`, which cannot come from the request.
  std::string outermost_codes;
  /// Size and retry delay fields, one `key=value` per line.
  std::string fields;
  /// The HTTP status stated in the body.
  std::optional<int> stated_status;
  /// The status of a nested error.
  std::optional<int> wrapped_status;
  /// The status implied by the `type` of a nested error.
  std::optional<int> wrapped_type_status;
};

/// Accepts JSON, HTML or plain text. The result size is bounded for any `body`.
ErrorText parse_error_text(std::string_view body);

}  // namespace tsugi::recovery
