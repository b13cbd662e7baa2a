#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/digest.hpp"
#include "dialect/request.hpp"

namespace tsugi::recovery {

/// The edits that shorten one conversation. Applied to a later turn's history, they produce the same prefix,
/// so the provider's prompt cache and signatures stay valid.
struct Compaction {
  /// Number of leading messages that `summary` replaces.
  std::size_t summarized_count = 0;
  std::string summary;
  /// A summarized message that is also retained, since it has the latest user-authored text.
  std::optional<std::size_t> user_text_index;
  /// History length at the time of compaction. Later messages are never edited.
  std::size_t message_count = 0;
  bool strips_thinking = false;
  /// In estimated tokens, unscaled.
  std::optional<Tokens> max_result_tokens;
  /// Images are dropped from messages before this index.
  std::size_t images_dropped_before = 0;
  /// Provider tokens per estimated token.
  double scale = 1;

  /// Length of the history prefix whose hash is the storage key.
  std::size_t get_prefix_length() const { return summarized_count > 0 ? summarized_count : message_count; }
};

/// The history of `request` must be longer than `summarized_count`.
std::unique_ptr<dialect::Request> apply_compaction(const dialect::Request& request,
                                                   const Compaction& compaction);

/// Hashes the history prefix of each of the ascending `lengths`. Ignores data that clients change between
/// turns without changing the conversation: cache markers, thinking, formatting.
std::vector<Digest> compute_prefix_digests(const dialect::Conversation& conversation,
                                           std::span<const std::size_t> lengths);

/// Hashes only the first non-system message, so the result is the same for every turn.
Digest compute_opening_digest(const dialect::Request& request);

/// Serializes to a versioned format.
std::string encode_compaction(const Compaction& compaction);
std::optional<Compaction> decode_compaction(std::string_view stored);

}  // namespace tsugi::recovery
