#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/model.hpp"
#include "json/document.hpp"

namespace tsugi::dialect {

/// A client-defined function tool.
struct Tool {
  json::Escaped name;
  json::Escaped description;
  json::Value parameters;
  bool strict = false;
  /// The tool's Responses namespace. Other dialects receive only `name`.
  json::Escaped scope;
};

enum class ToolChoice : std::uint8_t { unset, automatic, none, required, named };

struct OutputFormat {
  json::Escaped name;
  /// If missing, any JSON object is allowed.
  json::Value schema;
  bool strict = false;
};

/// Request parameters other than the history and max output tokens.
struct GenerationOptions {
  std::vector<Tool> tools;
  ToolChoice tool_choice = ToolChoice::unset;
  json::Escaped chosen_tool;
  bool disable_parallel_calls = false;
  std::optional<OutputFormat> format;
  std::optional<Effort> effort;
  json::Value temperature;
  json::Value top_p;
  std::vector<json::Value> stop_sequences;

  bool requires_tool_call() const {
    return tool_choice == ToolChoice::required || tool_choice == ToolChoice::named;
  }
};

}  // namespace tsugi::dialect
