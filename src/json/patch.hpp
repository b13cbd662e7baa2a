#pragma once

#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "json/document.hpp"

namespace tsugi::json {

/// Edits to a JSON text that preserve all other bytes. Each `Value` argument must come from a document over
/// that text, and edits must not overlap.
class Patch {
 public:
  Patch() = default;
  explicit Patch(std::string_view text) : text_(text) {}

  /// Replaces any span of the text.
  void replace(std::string_view span, std::string json);
  void replace(Value value, std::string json) { replace(value.get_raw(), std::move(json)); }
  /// Replaces or adds the member `key`. A non-empty `object` must retain at least one original member. Does
  /// nothing if `object` is not an object.
  void set(Value object, std::string_view key, std::string json);
  void rename(Value member, std::string_view key) { replace(member.get_key().bytes, std::string(key)); }
  /// Appends an element. A non-empty `array` must retain at least one original element.
  void append(Value array, std::string json);
  /// Removes members or elements. Call it at most once for a container.
  void erase_if(Value container, const std::function<bool(Value)>& predicate);

  bool empty() const { return edits_.empty(); }
  /// Returns the edited text as chunks for a gather write. They point into the text and into this patch.
  std::vector<std::string_view> get_chunks() const;
  std::string str() const;

 private:
  struct Edit {
    std::string_view span;
    std::string replacement;
  };

  std::string_view text_;
  /// In insertion order.
  std::vector<Edit> edits_;
  /// The empty containers that `append` has added to.
  std::set<const char*> filled_containers_;
};

}  // namespace tsugi::json
