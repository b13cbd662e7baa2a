#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/model.hpp"
#include "dialect/generation_options.hpp"
#include "dialect/reply.hpp"
#include "json/document.hpp"

namespace tsugi::dialect {

/// Edits applied to a provider's response before it is sent to the client.
struct ResponseTransform {
  Dialect from = Dialect::chat;
  Dialect to = Dialect::chat;
  /// Prefix for each reasoning signature. Empty for the requested provider.
  std::string tag;
  /// Replaces the model id, unless empty.
  json::Escaped model;
  /// For translation: a unique alphanumeric id suffix, and the creation time.
  std::string id_suffix;
  std::int64_t created = 0;
  /// For translation: the request's tools.
  std::span<const Tool> tools;
  /// Set if the client would send reasoning back to a provider that may reject it.
  bool hides_thinking = false;

  /// Set for a continuation, whose items must not keep the ids of their own response.
  bool regenerates_item_ids = false;

  bool is_translation() const { return from != to; }
  /// Whether an untranslated response needs `patch_model_and_signatures`.
  bool needs_patch() const { return !tag.empty() || !model.empty(); }
};

/// Applies the model and tag of `transform` to an untranslated reply or event.
std::string patch_model_and_signatures(json::Value response, const ResponseTransform& transform);

/// Whether `block` is sent to the client.
bool is_forwarded(const Block& block, const ResponseTransform& transform);
/// Returns the transformed reply without its blocks.
Reply transform_metadata(const Reply& reply, const ResponseTransform& transform);
/// Returns zero to two blocks: a signed tool call becomes a reasoning block and the call.
std::vector<Block> apply_transform(Block block, std::size_t index, const ResponseTransform& transform);
Reply apply_transform(const Reply& reply, const ResponseTransform& transform);

/// Returns a reply id in the format of `dialect`.
std::string make_reply_id(Dialect dialect, std::string_view id_suffix);

}  // namespace tsugi::dialect
