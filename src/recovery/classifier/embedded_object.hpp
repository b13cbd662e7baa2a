#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tsugi::recovery {

/// A JSON object or Python literal inside an error message.
struct EmbeddedObject {
  std::string_view prefix;
  /// Not validated.
  std::string json;
  std::string_view suffix;
};

/// Returns the first object in `text`. A truncated object is closed at the end of `text`.
std::optional<EmbeddedObject> find_embedded_object(std::string_view text);

}  // namespace tsugi::recovery
