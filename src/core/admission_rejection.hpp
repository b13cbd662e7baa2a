#pragma once

#include <cstdint>
#include <string>

#include "core/failure.hpp"

namespace tsugi {

/// A call rejected locally, without contacting the provider.
struct AdmissionRejection {
  enum class Cause : std::uint8_t {
    breaker_open,
    /// An earlier call failed with an exhausted quota, an invalid key or a `Retry-After` delay.
    cached_error,
    retry_budget,
    /// The model's own rate or concurrency limit.
    model_limit,
    /// The client key's limit, which also applies to fallbacks.
    client_limit,
    /// A spend limit, the spend stop, or an unavailable spend store.
    spend_limit,
    /// The pinned model of the session opening cannot serve the request.
    incompatible,
  };

  Cause cause = Cause::breaker_open;
  /// The class that the call would have failed with.
  FailureClass kind = FailureClass::overloaded;
  /// The minimum delay before a retry can succeed.
  Duration retry_after{};
  /// The error returned to the client if no repair applies.
  int status = 503;
  std::string message;
  /// The provider's error code, if any.
  std::string code;
};

/// The causes that `tsugi_holds_total` counts.
constexpr auto get_names(AdmissionRejection::Cause /*tag*/) {
  return make_names("breaker_open", "remembered", "retry_budget", "model_limit", "client_limit");
}

}  // namespace tsugi
