#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/model.hpp"

namespace tsugi::sim {

/// The request fields that the mock provider uses.
struct MockRequest {
  Dialect dialect = Dialect::messages;
  std::string model;
  Tokens input;
  std::optional<Tokens> max_tokens;
  bool streamed = false;
  bool streams_usage = true;
  /// Name of the tool to call; empty for a text reply.
  std::string tool;
  /// The partial reply, if the request is a continuation.
  std::string reply_prefix;
  /// The suffix of `reply_prefix` that the model must repeat first. Empty for a prefill.
  std::string overlap;
  /// Makes the reply's ids unique.
  std::int64_t serial = 0;
};

}  // namespace tsugi::sim
