#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/model.hpp"
#include "json/document.hpp"

/// A reasoning signature is valid only at its issuer. Signatures from a provider other than the requested one
/// are prefixed with a tag, which the client returns unchanged.
namespace tsugi::dialect {

/// `~` is not a base64 character, so no provider's signature has this prefix.
inline constexpr std::string_view tag_prefix = "~tsugi.";

/// Returns the prefix for signatures of `issuer`.
std::string make_signature_tag(const ProviderSpec& issuer);

bool is_tagged(json::Value signature);
/// Returns `signature` without `tag`, or nullopt if it does not start with `tag`.
std::optional<json::Escaped> strip_tag(json::Value signature, std::string_view tag);

/// Follows the tag for a `redacted_thinking` block, which other dialects cannot represent.
inline constexpr std::string_view redacted_marker = "!";
/// Gemini's documented placeholder signature for tool calls from other models.
inline constexpr std::string_view foreign_call_signature = "skip_thought_signature_validator";

}  // namespace tsugi::dialect
