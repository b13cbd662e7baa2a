#pragma once

#include "core/headers.hpp"
#include "core/upstream_target.hpp"
#include "net/header_block.hpp"

namespace tsugi::gateway {

/// Selects which of the caller's headers are forwarded.
struct HeaderForwardingOptions {
  /// The call goes to the provider of the requested model.
  bool is_requested_provider = true;
  /// The call is the caller's request in its own dialect, not a summary or a translation.
  bool is_original_request = true;
  /// The caller's credential headers hold a provider's key, and not one of tsugi's.
  bool has_provider_key = true;
};

/// Returns the caller's headers that may be forwarded to `target`, plus the provider key.
net::HeaderBlock make_upstream_headers(Headers caller_headers, UpstreamTarget target,
                                       HeaderForwardingOptions options);

/// Adds the provider's headers that may be forwarded to the caller, except content type and retry headers.
void add_provider_headers(Headers headers, const ProviderSpec& provider, net::HeaderBlock& block);

}  // namespace tsugi::gateway
