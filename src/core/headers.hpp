#pragma once

#include <span>
#include <string_view>

namespace tsugi {

/// An HTTP header field. The name is in lower case.
struct Header {
  std::string_view name;
  std::string_view value;
};

using Headers = std::span<const Header>;

/// Returns the first value of header `name`, or an empty string.
constexpr std::string_view find_header(Headers headers, std::string_view name) {
  for (const Header& header : headers) {
    if (header.name == name) {
      return header.value;
    }
  }
  return {};
}

}  // namespace tsugi
