#pragma once

#include <string>
#include <string_view>

#include "dialect/responses/responses.hpp"
#include "json/document.hpp"

/// Helpers for Responses history items, parsed to the depth of their own members.
namespace tsugi::gateway::responses {

using dialect::responses::needs_lookup;

/// With a duplicate id member, the provider might read the one that was not checked.
bool has_duplicate_id(json::Value object);

std::string remove_id(json::Value item);

/// Converts an item of a copied reply for use with any provider. Empty if that is impossible.
std::string make_portable_item(json::Value item, bool translated);

/// Converts a string `input` to the equivalent item array.
std::string convert_text_to_items(json::Value text);

}  // namespace tsugi::gateway::responses
