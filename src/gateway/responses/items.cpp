#include "gateway/responses/items.hpp"

#include <algorithm>

#include "dialect/signature.hpp"
#include "json/patch.hpp"
#include "json/writer.hpp"

namespace tsugi::gateway::responses {

bool has_duplicate_id(json::Value object) {
  return std::ranges::any_of(make_names("id", "approval_request_id"), [&](std::string_view key) {
    return std::ranges::count_if(object, [&](json::Value member) { return member.has_key(key); }) > 1;
  });
}

std::string remove_id(json::Value item) {
  json::Patch patch(item.get_raw());
  patch.erase_if(item, [](json::Value member) { return member.has_key("id"); });
  return patch.str();
}

std::string make_portable_item(json::Value item, bool translated) {
  if (item["type"] == "reasoning" && !translated) {
    // Only a signature tagged with its issuer can be routed to the account that can decrypt it.
    const json::Value signature = item["encrypted_content"];
    if (!dialect::is_tagged(signature) || signature.get_escaped().bytes.ends_with('.')) {
      return {};
    }
  }
  return needs_lookup(item) ? std::string(item.get_raw()) : remove_id(item);
}

std::string convert_text_to_items(json::Value text) {
  std::string items;
  json::Writer writer(items);
  writer.begin_array()
      .begin_object()
      .add_member("type", "message")
      .add_member("role", "user")
      .begin_array("content");
  writer.begin_object().add_member("type", "input_text").add_member("text", text).end_object();
  writer.end_array().end_object().end_array();
  return items;
}

}  // namespace tsugi::gateway::responses
