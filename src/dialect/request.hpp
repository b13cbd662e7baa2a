#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "dialect/codec.hpp"
#include "dialect/media_kind.hpp"
#include "json/patch.hpp"

namespace tsugi::dialect {

/// Array elements at any depth: messages, content parts, tool calls and others.
inline constexpr std::size_t max_request_elements = 1'000'000;
/// Object members at any depth.
inline constexpr std::size_t max_request_members = 4'000'000;

/// A request body. Only the top level is parsed up front, which suffices for a successful call; the rest is
/// parsed lazily for repairs.
class Request {
 public:
  enum class ValidationMode : std::uint8_t { with_history, model_only };

  /// `body` must outlive the request. `padded` is as in `json::ParseOptions`.
  Request(const DialectCodec& codec, std::string_view body, bool padded,
          ValidationMode mode = ValidationMode::with_history);
  /// Owns its body.
  Request(const DialectCodec& codec, std::string body);
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;

  const std::optional<std::string>& get_validation_error() const { return validation_error_; }

  const DialectCodec& get_codec() const { return codec_; }
  std::string_view get_body() const { return body_; }
  /// Indexed to depth 3, and the history to the codec's `history_depth`.
  json::Value get_shallow_root() const { return shallow_document_.get_root(); }
  const std::string& get_model() const { return model_; }
  bool has_history() const { return mode_ == ValidationMode::with_history; }
  bool is_streaming() const { return get_shallow_root()["stream"].is_true(); }
  /// Returns the max output tokens member, or a missing value.
  json::Value find_max_tokens_member() const;
  std::optional<Tokens> get_max_tokens() const { return find_max_tokens_member().get_tokens(); }

  /// If false, no signature in the body is tagged.
  bool may_contain_tag() const { return shallow_document_.has_prefix_match(); }

  const RequestFeatures& get_features() const;
  /// The requested reasoning effort; `medium` if reasoning is enabled without a level.
  Effort get_effort() const;
  const PartCounts& get_part_counts() const { return part_counts_; }
  /// Returns an upper bound on the bytes used by both indexes and the conversation.
  std::size_t estimate_parsed_size() const;
  /// Indexed to any depth. Missing if a nested value is malformed.
  json::Value get_full_root() const;
  const Conversation& get_conversation() const;

 private:
  void parse_shallow();
  std::optional<std::string> find_validation_error() const;

  const DialectCodec& codec_;
  std::string owned_body_;
  std::string_view body_;
  bool padded_ = false;
  ValidationMode mode_ = ValidationMode::with_history;
  json::Document shallow_document_;
  PartCounts part_counts_;
  std::string model_;
  std::optional<std::string> validation_error_;
  mutable std::optional<RequestFeatures> features_;
  // Heap-allocated, since every open stream keeps a request and few need these.
  mutable std::unique_ptr<json::Document> full_document_;
  mutable std::unique_ptr<Conversation> conversation_;
};

/// Returns `{"role":…,"content":…}`, a plain text message in every dialect.
std::string make_text_message(Role role, std::string_view text);

}  // namespace tsugi::dialect
