#include "json/patch.hpp"

#include <algorithm>
#include <utility>

#include "json/writer.hpp"

namespace tsugi::json {

void Patch::replace(std::string_view span, std::string json) {
  edits_.push_back({span, std::move(json)});
}

void Patch::set(Value object, std::string_view key, std::string json) {
  if (const Value existing = object[key]; existing.exists()) {
    replace(existing, std::move(json));
  } else if (object.is_object()) {
    append(object, quote(key) + ":" + json);
  }
}

void Patch::append(Value array, std::string json) {
  const std::string_view before_bracket = array.get_raw().substr(array.get_raw().size() - 1, 0);
  const bool first = array.empty() && filled_containers_.insert(before_bracket.data()).second;
  replace(before_bracket, first ? std::move(json) : "," + json);
}

void Patch::erase_if(Value container, const std::function<bool(Value)>& predicate) {
  if (container.empty()) {
    return;
  }
  const char* previous_end = container.get_raw().begin() + 1;
  bool any_retained = false;
  bool any_erased = false;
  for (const Value child : container) {
    if (predicate(child)) {
      replace({previous_end, child.get_raw().end()}, {});
      any_erased = true;
    } else if (!std::exchange(any_retained, true) && any_erased) {
      // Removes the comma before the first retained child.
      const std::string_view gap{previous_end, child.get_raw().begin()};
      replace(gap.substr(0, gap.find(',') + 1), {});
    }
    previous_end = child.get_raw().end();
  }
}

std::vector<std::string_view> Patch::get_chunks() const {
  std::vector<std::string_view> chunks;
  chunks.reserve((edits_.size() * 2) + 1);
  const char* position = text_.begin();
  const auto add_edit = [&](const Edit& edit) {
    chunks.emplace_back(position, edit.span.begin());
    chunks.emplace_back(edit.replacement);
    position = edit.span.end();
  };
  const auto get_start = [](const Edit& edit) { return edit.span.data(); };
  if (std::ranges::is_sorted(edits_, {}, get_start)) {
    std::ranges::for_each(edits_, add_edit);
  } else {
    std::vector<std::reference_wrapper<const Edit>> sorted_edits(edits_.begin(), edits_.end());
    // Edits at the same position stay in insertion order.
    std::ranges::sort(sorted_edits, {}, [&](const Edit& edit) { return std::pair{get_start(edit), &edit}; });
    std::ranges::for_each(sorted_edits, add_edit);
  }
  chunks.emplace_back(position, text_.end());
  return chunks;
}

std::string Patch::str() const {
  std::string edited;
  edited.reserve(text_.size() + padding);
  for (const std::string_view chunk : get_chunks()) {
    edited += chunk;
  }
  return edited;
}

}  // namespace tsugi::json
