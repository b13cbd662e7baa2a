#pragma once

#include "core/model.hpp"
#include "recovery/spend/prefix_count.hpp"

namespace tsugi::recovery {

/// The most expensive way in which the provider can bill an input token.
enum class CacheWrite : std::uint8_t { none, short_ttl, long_ttl };

/// An upper bound on a call's input.
struct InputBound {
  /// No tokenizer produces more tokens than the text has bytes.
  Tokens tokens;
  /// The request contains or links a file, which only the context window bounds.
  bool has_file = false;
  /// The file is referenced by URL or id, so its size is unknown. Set only by a parsed bound.
  bool has_linked_file = false;
  /// The part of `tokens` from an earlier response that the request references by id.
  Tokens stored_tokens;
  /// The provider adds stored input whose size is unknown.
  bool has_hidden_input = false;
  CacheWrite cache_write = CacheWrite::short_ttl;
};

/// Uses the body size and part counts. Takes constant time for a request without tools.
InputBound compute_quick_input_bound(const dialect::Request& request, const ModelSpec& model);

/// Parses the full body, and is lower for inline images, text documents and short-TTL cache markers.
InputBound compute_parsed_input_bound(const dialect::Request& request, const ModelSpec& model);

/// Like `compute_parsed_input_bound`, with the provider's `count` instead of the bytes that it covers.
InputBound compute_counted_input_bound(const dialect::Request& request, const ModelSpec& model,
                                       const InputFingerprint& fingerprint, const PrefixCount& count);

}  // namespace tsugi::recovery
