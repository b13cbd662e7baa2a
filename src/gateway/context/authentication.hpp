#pragma once

#include <optional>
#include <string_view>

#include "config/settings.hpp"
#include "core/headers.hpp"
#include "dialect/api_error.hpp"

namespace tsugi::gateway {

/// The result of authenticating a request. References the request and the settings.
struct Identity {
  /// Null where the gateway has no client keys.
  const config::ClientKey* key = nullptr;
  /// The secret that the caller presented, which identifies it. May be empty.
  std::string_view credential;
  /// Without client keys, a second secret sent with the first. Either may be a shared placeholder.
  std::string_view second_credential;
  /// The credential headers hold the caller's own provider key, and not a key of tsugi's.
  bool has_provider_key = true;
};

Identity identify_caller(const config::Settings& settings, Headers headers);

// Each returns the error that rejects the request, if any.

/// For every route: a request without a client key must not be cross-origin.
std::optional<dialect::ApiError> check_origin(const config::Settings& settings, Headers headers,
                                              const Identity& identity);
/// For model routes: `check_origin`, and a valid client key if any are configured.
std::optional<dialect::ApiError> check_client(const config::Settings& settings, Headers headers,
                                              const Identity& identity);
std::optional<dialect::ApiError> check_operator(const config::Settings& settings, Headers headers);

}  // namespace tsugi::gateway
