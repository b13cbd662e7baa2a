#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/model.hpp"
#include "dialect/conversation.hpp"
#include "json/writer.hpp"

namespace tsugi::dialect {

/// Parameters for serializing or patching a request for one model.
struct RequestEncodeOptions {
  const ModelSpec& model;
  std::optional<Tokens> max_tokens;
  bool streamed = false;
  /// The history ends in a prefill that tsugi added.
  bool prefilled = false;
  /// For translation: the signature tag of the model's provider.
  std::string tag;
};

/// Vertex requires this `anthropic_version` in the body instead of `model`.
inline constexpr std::string_view vertex_version = "vertex-2023-10-16";

// Helpers shared by the request writers.

/// Returns the level nearest to `requested` that `model` supports, or nullopt if either has none.
std::optional<Effort> find_nearest_effort(std::optional<Effort> requested, const ModelSpec& model);

/// Returns `id` if it is valid in every dialect, else a deterministic replacement.
std::string make_portable_call_id(json::Escaped id);
/// Like `make_portable_call_id`, but also applies `provider.short_call_ids`.
std::string make_call_id(json::Escaped id, const ProviderSpec& provider);

/// Writes the text parts as one string, separated by blank lines.
void write_joined_text(json::Writer& writer, std::span<const Part> parts, std::string_view prefix = {});

/// Writes the arguments of `call` as a JSON-encoded string.
void write_arguments_text(json::Writer& writer, const Part& call);

/// Writes the URL of `media`, a `data:` URL if it is inline.
void write_media_url(json::Writer& writer, const Media& media);

/// Returns the name of `document` or a default, since OpenAI requires one.
inline json::Escaped get_file_name(const Part& document) {
  return document.name.empty() ? json::Escaped{"document.pdf"} : document.name;
}

/// Writes the members of a Chat or Responses function definition.
void write_function(json::Writer& writer, const Tool& tool);

/// Writes the members of a Chat or Responses output schema.
void write_schema(json::Writer& writer, const OutputFormat& format);

/// Whether OpenAI's strict mode accepts `schema`.
bool can_be_strict(json::Value schema);

/// Whether `predicate` is true for `schema` or any nested object.
bool has_subschema_if(json::Value schema, bool (*predicate)(json::Value));

inline constexpr std::string_view empty_parameters_schema = R"({"type":"object","properties":{}})";
/// Prefix of a failed tool result in dialects that have no error flag.
inline constexpr std::string_view tool_error_prefix = "[tool error] ";

}  // namespace tsugi::dialect
