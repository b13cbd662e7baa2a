#pragma once

#include <algorithm>
#include <span>
#include <string_view>

namespace tsugi::dialect {

/// Features of a request that affect recovery and cost bounds.
struct RequestFeatures {
  /// The provider runs tools, whose tokens and fees are unbounded.
  bool hosted_tools = false;
  /// Hosted tools may have side effects, so the request is not idempotent.
  bool side_effects = false;
  /// The request depends on state stored by the provider.
  bool provider_state = false;
  /// The provider adds input that the request references: a previous response, an item or a template.
  bool hidden_input = false;
  /// Generation continues after the connection closes.
  bool background = false;
  /// The response must be machine-readable JSON.
  bool structured_output = false;

  /// A `type` in neither list is assumed to be a hosted tool with side effects.
  void add_tool(std::string_view type, std::span<const std::string_view> client_tool_types,
                std::span<const std::string_view> read_only_types) {
    const auto is_type_prefix = [type](std::string_view prefix) { return type.starts_with(prefix); };
    if (!type.empty() && std::ranges::none_of(client_tool_types, is_type_prefix)) {
      hosted_tools = true;
      side_effects |= std::ranges::none_of(read_only_types, is_type_prefix);
    }
  }
};

}  // namespace tsugi::dialect
