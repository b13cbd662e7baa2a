#pragma once

#include <string_view>

#include "dialect/conversation.hpp"
#include "dialect/request_encode_options.hpp"

/// Options shared by Chat and Responses. Chat nests objects that are flat in Responses.
namespace tsugi::dialect {

inline bool is_json_format(json::Value format) {
  return format["type"] == "json_schema" || format["type"] == "json_object";
}

/// Reads tools, tool choice and sampling from `request`, plus `format` and `effort`.
void read_openai_options(json::Value request, json::Value format, json::Value effort,
                         Conversation& conversation);

/// Writes tools, tool choice and sampling parameters.
void write_openai_options(json::Writer& writer, const GenerationOptions& options, const ModelSpec& model,
                          bool nested);

}  // namespace tsugi::dialect
