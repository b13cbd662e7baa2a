#include "json/document.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>

#include <simdjson.h>

#include "core/text.hpp"

namespace tsugi::json {
namespace {

namespace ondemand = simdjson::ondemand;
using simdjson::error_code;
using simdjson::SUCCESS;

static_assert(padding >= simdjson::SIMDJSON_PADDING);

/// The thread-local parser buffers are freed after parsing a larger text.
constexpr std::size_t max_retained_bytes = std::size_t{4} << 20;

struct ParserBuffers {
  ondemand::parser parser;
  std::string padded_copy;
};

/// Traverses a simdjson document and records the span of each value in the caller's text.
class Indexer {
 public:
  Indexer(ondemand::document& document, std::string_view parsed, std::string_view original,
          const ParseOptions& options, std::vector<Node>& nodes)
      : document_(document), parsed_(parsed), original_(original), options_(options), nodes_(nodes) {}

  error_code add(ondemand::value& value, const char* key, int level) {
    if (nodes_.size() >= options_.max_nodes) {
      return simdjson::CAPACITY;
    }
    const std::string_view token = value.raw_json_token();
    const std::size_t index = nodes_.size();
    nodes_.push_back(make_node(token, key));
    const Type type = nodes_.back().type;
    const bool container = type == Type::object || type == Type::array;
    if (level == 1 && !options_.shallow_key.empty()) {
      depth_ = Value{&nodes_.back()}.has_key(options_.shallow_key) ? options_.shallow_depth : options_.depth;
    }
    SIMDJSON_TRY(level < depth_ ? visit<true>(value, level) : visit<false>(value, level));
    SIMDJSON_TRY(container || type == Type::string ? SUCCESS : validate_scalar(value, type));
    // Otherwise simdjson would look for the parent's closing bracket in the padding.
    if (level > 0 && get_cursor() == parsed_.end()) {
      return simdjson::TAPE_ERROR;
    }
    const std::string_view raw = trim_end(container ? std::string_view{token.begin(), get_cursor()} : token);
    nodes_[index].size = static_cast<std::uint32_t>(raw.size());
    nodes_[index].subtree_size = static_cast<std::uint32_t>(nodes_.size() - index);
    return SUCCESS;
  }

  bool has_prefix_match() const { return has_prefix_match_; }
  const ValueCounts& get_value_counts() const { return value_counts_; }

  /// Returns the start of the next token.
  const char* get_cursor() {
    const char* location = nullptr;
    return document_.current_location().get(location) == SUCCESS ? location : parsed_.end();
  }

 private:
  static Type detect_type(char first) {
    switch (first) {
      case '{':
        return Type::object;
      case '[':
        return Type::array;
      case '"':
        return Type::string;
      case 't':
      case 'f':
        return Type::boolean;
      case 'n':
        return Type::null;
      default:
        return Type::number;
    }
  }

  Node make_node(std::string_view token, const char* key) const {
    Node node{.begin = original_.data() + (token.data() - parsed_.data()),
              .type = detect_type(*token.begin())};
    if (key != nullptr) {
      const std::string_view key_to_value{key, token.begin()};
      const std::string_view key_text = key_to_value.substr(0, key_to_value.rfind('"'));
      node.key_distance = static_cast<std::uint32_t>(key_to_value.size());
      node.key_size = static_cast<std::uint32_t>(key_text.size());
      node.key_has_escapes = std::ranges::find(key_text, '\\') != key_text.end();
    }
    return node;
  }

  static error_code validate_scalar(ondemand::value& value, Type type) {
    if (type == Type::null) {
      return trim_end(value.raw_json_token()) == "null" ? SUCCESS : simdjson::N_ATOM_ERROR;
    }
    return type == Type::boolean ? value.get_bool().error() : value.get_double().error();
  }

  /// Traverses `value` and its descendants.
  template <bool IndexesChildren>
  [[gnu::always_inline]] error_code visit(ondemand::value& value, int level) {
    if (level >= max_nesting) {
      return simdjson::DEPTH_ERROR;
    }
    const std::string_view token = value.raw_json_token();
    switch (*token.begin()) {
      case '{':
        return visit_members<IndexesChildren>(value, level + 1);
      case '[':
        return visit_elements<IndexesChildren>(value, level + 1);
      case '"':
        has_prefix_match_ |= matches_prefix(token);
        return value.get_raw_json_string().error();
      case '}':
      case ']':
      case ',':
      case ':':
        return simdjson::TAPE_ERROR;
      default:
        return SUCCESS;
    }
  }

  /// True for `type`, and for any escaped key that could decode to it. The padding makes the reads safe.
  static bool may_be_type_key(const char* key) {
    if (key[0] != 't') {
      return key[0] == '\\';
    }
    return std::memcmp(key, "type\"", 5) == 0 || key[1] == '\\' || key[2] == '\\' || key[3] == '\\';
  }

  void report_type(std::string_view token) const {
    if (token.size() >= 2 && token.front() == '"') {
      options_.on_type(token.substr(1, token.size() - 2));
    }
  }

  bool matches_prefix(std::string_view quoted) const {
    const std::string_view search_prefix = options_.search_prefix;
    return !search_prefix.empty() && quoted[1] == search_prefix[0] &&
           quoted.substr(1).starts_with(search_prefix);
  }

  template <bool Indexed>
  error_code visit_members(ondemand::value& value, int level) {
    ondemand::object object;
    SIMDJSON_TRY(value.get_object().get(object));
    for (auto result : object) {
      ondemand::field field;
      SIMDJSON_TRY(std::move(result).get(field));
      ++value_counts_.members;
      if (may_be_type_key(field.key().raw()) && options_.on_type) {
        report_type(trim_end(field.value().raw_json_token()));
      }
      SIMDJSON_TRY(Indexed ? add(field.value(), field.key().raw(), level)
                           : visit<false>(field.value(), level));
    }
    return SUCCESS;
  }

  template <bool Indexed>
  error_code visit_elements(ondemand::value& value, int level) {
    ondemand::array array;
    SIMDJSON_TRY(value.get_array().get(array));
    for (auto result : array) {
      ondemand::value element;
      SIMDJSON_TRY(std::move(result).get(element));
      ++value_counts_.elements;
      SIMDJSON_TRY(Indexed ? add(element, nullptr, level) : visit<false>(element, level));
    }
    return SUCCESS;
  }

  ondemand::document& document_;
  std::string_view parsed_;
  std::string_view original_;
  ParseOptions options_;
  std::vector<Node>& nodes_;
  bool has_prefix_match_ = false;
  ValueCounts value_counts_;
  /// The depth that applies to the current member of the root.
  int depth_ = options_.depth;
};

error_code build_index(ParserBuffers& buffers, std::string_view text, const ParseOptions& options,
                       std::vector<Node>& nodes, bool& has_prefix_match, ValueCounts& value_counts) {
  std::string_view parsed = text;
  if (!options.padded) {
    buffers.padded_copy.reserve(text.size() + padding);
    buffers.padded_copy.assign(text).append(padding, ' ');
    parsed = std::string_view{buffers.padded_copy}.substr(0, text.size());
  }
  ondemand::document document;
  ondemand::value root;
  SIMDJSON_TRY(buffers.parser.iterate(parsed, parsed.size() + padding).get(document));
  SIMDJSON_TRY(document.get_value().get(root));
  Indexer indexer(document, parsed, text, options, nodes);
  SIMDJSON_TRY(indexer.add(root, nullptr, 0));
  has_prefix_match = indexer.has_prefix_match();
  value_counts = indexer.get_value_counts();
  return indexer.get_cursor() == parsed.end() ? SUCCESS : simdjson::TRAILING_CONTENT;
}

std::string_view describe_parse_error(error_code error) {
  switch (error) {
    case simdjson::UTF8_ERROR:
      return "it is not UTF-8";
    case simdjson::DEPTH_ERROR:
      return "it nests more than 256 levels deep";
    case simdjson::CAPACITY:
      return "it contains too many values";
    case simdjson::UNESCAPED_CHARS:
      return "a string contains an unescaped control character";
    case simdjson::UNCLOSED_STRING:
      return "a string is not closed";
    case simdjson::TRAILING_CONTENT:
      return "it has trailing content";
    default:
      return "a comma, colon, bracket or value is missing or misplaced";
  }
}

}  // namespace

std::optional<std::int64_t> Value::get_integer() const {
  return get_type() == Type::number ? parse_integer(get_raw()) : std::nullopt;
}

std::optional<double> Value::get_number() const {
  double value = 0;
  const bool is_parsed = get_type() == Type::number &&
                         std::from_chars(get_raw().begin(), get_raw().end(), value).ec == std::errc{};
  return is_parsed ? std::optional{value} : std::nullopt;
}

std::optional<Tokens> Value::get_tokens() const {
  const auto value = get_number();
  if (!value || *value < 0) {
    return std::nullopt;
  }
  return Tokens{static_cast<std::int64_t>(std::min(*value, static_cast<double>(max_token_count.count())))};
}

Value Value::operator[](std::string_view key) const {
  if (is_object()) {
    for (const Value member : *this) {
      if (member.has_key(key)) {
        return member;
      }
    }
  }
  return {};
}

Value Value::at(std::size_t index) const {
  const auto position = std::ranges::next(begin(), static_cast<std::ptrdiff_t>(index), end());
  return position == end() ? Value{} : *position;
}

bool Document::parse(std::string_view text, const ParseOptions& options) {
  nodes_.clear();
  has_prefix_match_ = false;
  const std::string_view content = trim(strip_bom(text));
  const bool enclosed = (content.starts_with('{') && content.ends_with('}')) ||
                        (content.starts_with('[') && content.ends_with(']'));
  if (!enclosed) {
    error_ = content.empty() ? "it is empty" : "it is not a complete object or array";
    return false;
  }
  nodes_.reserve(options.expected_nodes > 0 ? options.expected_nodes : 16 + (content.size() / 1024));
  thread_local ParserBuffers buffers;
  const error_code error = build_index(buffers, content, options, nodes_, has_prefix_match_, value_counts_);
  if (content.size() > max_retained_bytes) {
    buffers.parser = ondemand::parser{};
    std::string{}.swap(buffers.padded_copy);
  }
  if (error != SUCCESS) {
    nodes_.clear();
  }
  error_ = error == SUCCESS ? std::string_view{} : describe_parse_error(error);
  return error == SUCCESS;
}

bool is_valid(std::string_view text) {
  const std::string wrapped = "[" + std::string(text) + "]";
  const Document document(wrapped);
  return document.get_root().size() == 1;
}

}  // namespace tsugi::json
