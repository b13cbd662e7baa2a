#pragma once

#include <optional>
#include <string>

#include "dialect/request.hpp"
#include "dialect/request_encode_options.hpp"

/// Patches that adapt a request to a model of the same dialect. All other bytes are preserved.
namespace tsugi::dialect {

/// If false, `filter_signatures` returns nullopt. Does not parse the history.
inline bool may_need_signature_edits(const Request& request, const ProviderSpec& provider,
                                     bool is_requested_provider) {
  return request.has_history() &&
         (!is_requested_provider || provider.requires_call_signatures || request.may_contain_tag());
}

/// Returns the body with only the signatures that `provider` issued, untagged, or nullopt if unchanged.
/// Untagged signatures belong to the requested provider.
std::optional<std::string> filter_signatures(const Request& request, const ProviderSpec& provider,
                                             bool is_requested_provider);

/// Returns the body without reasoning before the last `keep_count` messages, or nullopt if unchanged.
std::optional<std::string> drop_old_thinking(const Request& request, std::size_t keep_count);

/// Sets the model and max output tokens. If `is_fallback`, also renames or drops unsupported parameters.
json::Patch patch_parameters(const Request& request, const RequestEncodeOptions& target, bool is_fallback);

}  // namespace tsugi::dialect
