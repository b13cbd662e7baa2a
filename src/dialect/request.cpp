#include "dialect/request.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "dialect/signature.hpp"
#include "json/writer.hpp"

namespace tsugi::dialect {
namespace {

constexpr auto routing_keys = make_names(
    "model", "stream", "n", "tools", "previous_response_id", "conversation", "prompt", "background", "models",
    "fallbacks", "preset", "service_tier", "speed", "inference_geo", "system", "instructions");
constexpr std::size_t max_model_name_length = 512;

/// Returns the first of `keys` that is duplicated in `object`, or an empty string.
std::string_view find_repeated_key(json::Value object, std::span<const std::string_view> keys) {
  std::uint64_t seen_keys = 0;
  for (const json::Value member : object) {
    const auto key =
        std::ranges::find_if(keys, [&](std::string_view element) { return member.has_key(element); });
    const std::uint64_t bit = key == keys.end() ? 0 : std::uint64_t{1} << (key - keys.begin());
    if ((seen_keys & bit) != 0) {
      return *key;
    }
    seen_keys |= bit;
  }
  return {};
}

}  // namespace

Request::Request(const DialectCodec& codec, std::string_view body, bool padded, ValidationMode mode)
    : codec_(codec), body_(body), padded_(padded), mode_(mode) {
  parse_shallow();
}

Request::Request(const DialectCodec& codec, std::string body)
    : codec_(codec), owned_body_(std::move(body)), padded_(true) {
  const std::size_t size = owned_body_.size();
  body_ = std::string_view{owned_body_.append(json::padding, ' ')}.substr(0, size);
  parse_shallow();
}

void Request::parse_shallow() {
  constexpr std::size_t max_indexed_values = 2 * max_request_elements;
  const bool has_history = mode_ == ValidationMode::with_history;
  shallow_document_.parse(body_, {.depth = has_history ? 3 : 1,
                                  .padded = padded_,
                                  .search_prefix = tag_prefix,
                                  .shallow_key = has_history ? codec_.history_key : "",
                                  .shallow_depth = codec_.history_depth,
                                  .max_nodes = max_indexed_values,
                                  .on_type = [this](std::string_view type) { part_counts_.add_type(type); }});
  model_ = get_shallow_root()["model"].get_string();
  validation_error_ = find_validation_error();
}

std::optional<std::string> Request::find_validation_error() const {
  if (!get_shallow_root().is_object()) {
    return fmt::format("The request body is not a JSON object: {}.",
                       get_shallow_root() ? "it is an array" : shallow_document_.get_error());
  }
  const json::ValueCounts& counts = shallow_document_.get_value_counts();
  if (mode_ == ValidationMode::with_history &&
      (counts.elements > max_request_elements || counts.members > max_request_members)) {
    return fmt::format(
        "The request has {} array elements (messages, content parts and others) and {} object members. "
        "The limits are {} and {}.",
        counts.elements, counts.members, max_request_elements, max_request_members);
  }
  // The provider may use the other duplicate, which tsugi did not route or price.
  for (const auto keys :
       {std::span<const std::string_view>{routing_keys},
        std::span<const std::string_view>{&codec_.history_key, 1}, codec_.max_tokens_keys}) {
    if (const std::string_view key = find_repeated_key(get_shallow_root(), keys); !key.empty()) {
      return fmt::format("`{}` appears more than once.", key);
    }
  }
  constexpr auto tool_keys = make_names("type");
  if (std::ranges::any_of(get_shallow_root()["tools"], [&](json::Value tool) {
        return tool.is_object() && !find_repeated_key(tool, tool_keys).empty();
      })) {
    return "`type` appears more than once in a tool.";
  }
  if (model_.empty() || model_.size() > max_model_name_length) {
    return fmt::format("`model` must be a string of 1 to {} bytes.", max_model_name_length);
  }
  const json::Value history = get_shallow_root()[codec_.history_key];
  const bool may_be_text = codec_.allows_text_history && (!history || history.is_string());
  if (mode_ == ValidationMode::with_history && !may_be_text &&
      !(history.is_array() && std::ranges::all_of(history, &json::Value::is_object))) {
    return fmt::format("`{}` must be an array of message objects.", codec_.history_key);
  }
  if (const json::Value stream = get_shallow_root()["stream"];
      stream && stream.get_type() != json::Type::boolean) {
    return "`stream` must be true or false.";
  }
  return std::nullopt;
}

json::Value Request::find_max_tokens_member() const {
  for (const std::string_view key : codec_.max_tokens_keys) {
    if (const json::Value member = get_shallow_root()[key]) {
      return member;
    }
  }
  return {};
}

const RequestFeatures& Request::get_features() const {
  if (!features_) {
    features_ = codec_.read_features(get_shallow_root());
  }
  return *features_;
}

Effort Request::get_effort() const {
  std::optional<Effort> level;
  bool is_enabled = false;
  for (const json::Value member : get_shallow_root()) {
    if (member.has_key("reasoning_effort") || member.has_key("reasoning") ||
        member.has_key("output_config")) {
      level = level ? level
                    : from_name<Effort>((member.is_object() ? member["effort"] : member).get_escaped().bytes);
    }
    is_enabled |= member.is_object() && (member.has_key("reasoning") ||
                                         (member.has_key("thinking") && member["type"] != "disabled"));
  }
  return level.value_or(is_enabled ? Effort::medium : Effort::none);
}

std::size_t Request::estimate_parsed_size() const {
  if (mode_ == ValidationMode::model_only) {
    return get_shallow_root().size() * sizeof(json::Node);
  }
  // A value can be a node in both indexes. An element can be a message plus its single part.
  const auto& [member_count, element_count] = shallow_document_.get_value_counts();
  return ((member_count + element_count) * 2 * sizeof(json::Node)) +
         (element_count * (sizeof(Message) + sizeof(Part)));
}

json::Value Request::get_full_root() const {
  if (!full_document_) {
    const auto& [member_count, element_count] = shallow_document_.get_value_counts();
    full_document_ = std::make_unique<json::Document>(
        body_, json::ParseOptions{.padded = padded_, .expected_nodes = member_count + element_count + 1});
  }
  return full_document_->get_root();
}

const Conversation& Request::get_conversation() const {
  if (!conversation_) {
    conversation_ = std::make_unique<Conversation>(codec_.read_request(get_full_root()));
  }
  return *conversation_;
}

std::string make_text_message(Role role, std::string_view text) {
  std::string message;
  json::Writer(message)
      .begin_object()
      .add_member("role", name(role))
      .add_member("content", text)
      .end_object();
  return message;
}

}  // namespace tsugi::dialect
