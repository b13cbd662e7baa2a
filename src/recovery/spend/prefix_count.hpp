#pragma once

#include <array>
#include <optional>
#include <string>

#include "dialect/request.hpp"

namespace tsugi::recovery {

/// Hashes of a request's input, from which the common prefix of two requests is found without their text.
struct InputFingerprint {
  /// For the history, the system text and the tools: concatenated hex hashes, one per 4 KiB.
  std::array<std::string, 3> chunk_hashes;
  /// Hash of the options that affect the provider's token count.
  std::string options_hash;
};

/// The provider's count of an earlier request's input. It bounds any prefix of that input.
struct PrefixCount {
  InputFingerprint fingerprint;
  Tokens tokens;
  /// That call read or wrote the prompt cache.
  bool used_cache = false;
};

InputFingerprint compute_input_fingerprint(const dialect::Request& request);

/// Returns two lookup keys. Store the count under the first, which is one of the two keys of a later turn of
/// the same conversation.
std::array<std::string, 2> get_prefix_keys(const InputFingerprint& fingerprint);

/// The spans of the body of `request` that were part of the counted request. `fingerprint` is that of
/// `request`.
std::array<std::string_view, 3> find_counted_spans(const dialect::Request& request,
                                                   const InputFingerprint& fingerprint,
                                                   const PrefixCount& count);

/// Serializes to a versioned format.
std::string encode_prefix_count(const PrefixCount& count);
std::optional<PrefixCount> decode_prefix_count(std::string_view stored);

}  // namespace tsugi::recovery
