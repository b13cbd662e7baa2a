#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tsugi::net {

/// Serialized header fields. The caller must not add framing or `connection` headers.
class HeaderBlock {
 public:
  /// CR, LF and NUL in `value` become spaces. The field is dropped if `name` is not an HTTP token.
  void add(std::string_view name, std::string_view value);
  void add(std::string_view name, std::int64_t value);

  std::string_view get_text() const { return text_; }

 private:
  std::string text_;
};

}  // namespace tsugi::net
