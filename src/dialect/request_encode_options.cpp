#include "dialect/request_encode_options.hpp"

#include <algorithm>
#include <cstdlib>

#include "core/digest.hpp"

namespace tsugi::dialect {
namespace {

constexpr std::size_t max_call_id_length = 40;
constexpr std::size_t short_call_id_length = 9;

bool is_alphanumeric(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
}

/// OpenAI's strict mode accepts only closed objects whose properties are all required.
bool is_non_strict_object(json::Value schema) {
  return schema["type"] == "object" && (!schema["additionalProperties"].is_false() ||
                                        schema["required"].size() != schema["properties"].size());
}

}  // namespace

std::optional<Effort> find_nearest_effort(std::optional<Effort> requested, const ModelSpec& model) {
  if (!requested || model.reasoning == Reasoning::none) {
    return std::nullopt;
  }
  if (model.efforts.empty()) {
    // Only low, medium and high are portable; `none` is omitted, leaving the server's default.
    return *requested == Effort::none ? std::nullopt
                                      : std::optional{std::clamp(*requested, Effort::low, Effort::high)};
  }
  const auto distance = [&](Effort level) {
    const bool disables_reasoning = level == Effort::none && *requested != Effort::none;
    return std::pair{disables_reasoning, std::abs(static_cast<int>(level) - static_cast<int>(*requested))};
  };
  return std::ranges::min(model.efforts, {}, distance);
}

std::string make_portable_call_id(json::Escaped id) {
  const std::string_view text = id.bytes;
  const bool is_valid =
      !text.empty() && text.size() <= max_call_id_length &&
      std::ranges::all_of(text, [](char c) { return is_alphanumeric(c) || c == '_' || c == '-'; });
  return is_valid ? std::string(text)
                  : ("call_" + to_hex(compute_digest({text}))).substr(0, max_call_id_length);
}

std::string make_call_id(json::Escaped id, const ProviderSpec& provider) {
  if (!provider.short_call_ids) {
    return make_portable_call_id(id);
  }
  const bool is_valid =
      id.bytes.size() == short_call_id_length && std::ranges::all_of(id.bytes, is_alphanumeric);
  return is_valid ? std::string(id.bytes)
                  : to_hex(compute_digest({id.bytes})).substr(0, short_call_id_length);
}

void write_joined_text(json::Writer& writer, std::span<const Part> parts, std::string_view prefix) {
  writer.begin_string().add_text({prefix});
  bool is_first = true;
  for (const Part& part : parts) {
    if (part.kind == PartKind::text && !part.text.empty()) {
      writer.add_text({std::exchange(is_first, false) ? "" : "\\n\\n"}).add_text(part.text);
    }
  }
  writer.end_string();
}

void write_arguments_text(json::Writer& writer, const Part& call) {
  if (!call.arguments.get_escaped().empty()) {
    writer.add_value(call.arguments);
  } else {
    writer.add_value(call.arguments.is_object() ? call.arguments.get_raw() : "{}");
  }
}

void write_media_url(json::Writer& writer, const Media& media) {
  if (media.base64.empty()) {
    writer.add_value(media.url);
  } else {
    writer.begin_string()
        .add_text({"data:"})
        .add_text(media.type)
        .add_text({";base64,"})
        .add_text(media.base64)
        .end_string();
  }
}

void write_function(json::Writer& writer, const Tool& tool) {
  writer.add_member("name", tool.name).add_member_if("description", tool.description);
  writer.add_member("parameters",
                    json::Raw{tool.parameters ? tool.parameters.get_raw() : empty_parameters_schema});
}

void write_schema(json::Writer& writer, const OutputFormat& format) {
  writer.add_member("name", format.name.empty() ? json::Escaped{"response"} : format.name);
  writer.add_member("schema", format.schema)
      .add_member("strict", format.strict && can_be_strict(format.schema));
}

bool can_be_strict(json::Value schema) {
  return !has_subschema_if(schema, is_non_strict_object);
}

bool has_subschema_if(json::Value schema, bool (*predicate)(json::Value)) {
  return (schema.is_object() && predicate(schema)) ||
         std::ranges::any_of(schema,
                             [predicate](json::Value child) { return has_subschema_if(child, predicate); });
}

}  // namespace tsugi::dialect
