#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/units.hpp"
#include "json/escape.hpp"

namespace tsugi::json {

enum class Type : std::uint8_t { missing, null, boolean, number, string, array, object };

/// The span of one value in the text. A container's children directly follow it.
struct Node {
  const char* begin = nullptr;
  std::uint32_t size = 0;
  /// How far before `begin` the member's key starts, and its length; both without the quotes.
  std::uint32_t key_distance = 0;
  std::uint32_t key_size = 0;
  /// The number of nodes in this subtree, including this node.
  std::uint32_t subtree_size = 1;
  Type type = Type::missing;
  bool key_has_escapes = false;
};

/// A view of one value in a `Document`. A failed lookup returns a missing value, never an error, so lookups
/// chain: `root["usage"]["input_tokens"].get_tokens()`.
class Value {
 public:
  class Iterator {
   public:
    using value_type = Value;
    using difference_type = std::ptrdiff_t;

    Iterator() = default;
    explicit Iterator(const Node* node) : node_(node) {}
    Value operator*() const { return Value{node_}; }
    Iterator& operator++() {
      node_ += node_->subtree_size;
      return *this;
    }
    Iterator operator++(int) {
      const Iterator previous = *this;
      ++*this;
      return previous;
    }
    bool operator==(const Iterator&) const = default;

   private:
    const Node* node_ = nullptr;
  };

  Value() = default;
  explicit Value(const Node* node) : node_(node) {}

  Type get_type() const { return node_->type; }
  bool exists() const { return get_type() != Type::missing; }
  /// Present and not null.
  explicit operator bool() const { return get_type() > Type::null; }
  bool is_string() const { return get_type() == Type::string; }
  bool is_array() const { return get_type() == Type::array; }
  bool is_object() const { return get_type() == Type::object; }
  bool is_true() const { return get_raw() == "true"; }
  bool is_false() const { return get_raw() == "false"; }

  /// The value's bytes in the document's text.
  std::string_view get_raw() const { return {node_->begin, node_->size}; }
  /// A string's content, still escaped; empty for other types.
  Escaped get_escaped() const {
    return is_string() ? Escaped{get_raw().substr(1, node_->size - 2)} : Escaped{};
  }
  /// A string's content, decoded; empty for other types.
  std::string get_string() const { return unescape(get_escaped()); }
  bool operator==(std::string_view unescaped) const {
    return is_string() && equals(get_escaped(), unescaped);
  }
  std::optional<std::int64_t> get_integer() const;
  std::optional<double> get_number() const;
  /// A non-negative number, clamped to `max_token_count`.
  std::optional<Tokens> get_tokens() const;

  /// The key, if this is a member of an object.
  Escaped get_key() const { return Escaped{{node_->begin - node_->key_distance, node_->key_size}}; }
  bool has_key(std::string_view unescaped) const {
    return node_->key_has_escapes ? equals(get_key(), unescaped) : get_key().bytes == unescaped;
  }

  /// The first member under `key`.
  Value operator[](std::string_view key) const;
  /// Linear in `index`; iterate to visit them all.
  Value at(std::size_t index) const;
  /// Iterates over elements or members. A container below `ParseOptions::depth` has none.
  Iterator begin() const { return Iterator{node_ + 1}; }
  Iterator end() const { return Iterator{node_ + node_->subtree_size}; }
  bool empty() const { return node_->subtree_size == 1; }
  std::size_t size() const { return static_cast<std::size_t>(std::distance(begin(), end())); }

 private:
  static constexpr Node missing_node{};
  const Node* node_ = &missing_node;
};

inline constexpr int max_nesting = 256;
inline constexpr std::size_t max_values = 16'000'000;
/// Readable bytes that must follow a text for it to be parsed in place.
inline constexpr std::size_t padding = 64;

struct ParseOptions {
  /// Levels below the root to index. Below them, brackets, commas and colons are checked, and scalars are
  /// not.
  int depth = max_nesting;
  /// `padding` readable bytes follow the text, which saves a copy.
  bool padded = false;
  /// See `Document::has_prefix_match`.
  std::string_view search_prefix;
  /// The root's member under this key is indexed to `shallow_depth` instead of `depth`.
  std::string_view shallow_key;
  int shallow_depth = 0;
  /// The parse fails if it would index more values.
  std::size_t max_nodes = max_values;
  /// If known, avoids reallocating the index.
  std::size_t expected_nodes = 0;
  /// Receives the escaped text of each string member named `type`, at any depth.
  std::function<void(std::string_view)> on_type;
};

/// Counts over the entire text, including the levels that are not indexed.
struct ValueCounts {
  std::size_t members = 0;
  std::size_t elements = 0;
};

/// An index over a JSON object or array, built with simdjson. It is zero-copy: strings and numbers are not
/// decoded, so lone surrogates and big integers are preserved. The text must outlive it. Parsing again reuses
/// its memory.
class Document {
 public:
  Document() = default;
  explicit Document(std::string_view text, const ParseOptions& options = {}) { parse(text, options); }

  bool parse(std::string_view text, const ParseOptions& options = {});

  /// Missing if the parse failed.
  Value get_root() const { return nodes_.empty() ? Value{} : Value{nodes_.data()}; }
  /// Why the parse failed.
  std::string_view get_error() const { return error_; }
  /// Whether the raw text of any string value, at any depth, starts with `ParseOptions::search_prefix`.
  bool has_prefix_match() const { return has_prefix_match_; }
  const ValueCounts& get_value_counts() const { return value_counts_; }

 private:
  std::vector<Node> nodes_;
  std::string_view error_;
  bool has_prefix_match_ = false;
  ValueCounts value_counts_;
};

/// Whether `text` is exactly one JSON value of any type.
bool is_valid(std::string_view text);

}  // namespace tsugi::json
