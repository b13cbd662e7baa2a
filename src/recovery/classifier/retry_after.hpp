#pragma once

#include <optional>
#include <string_view>

#include "core/headers.hpp"
#include "core/units.hpp"

namespace tsugi::recovery {

/// Returns the first positive delay in `retry-after-ms`, `retry-after`, `ErrorText::fields` or the normalized
/// `message_text`. A date is relative to the `date` header, or else to the system clock.
std::optional<Duration> parse_retry_after(Headers headers, std::string_view fields,
                                          std::string_view message_text);

}  // namespace tsugi::recovery
