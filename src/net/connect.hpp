#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/endpoint.hpp"
#include "net/call_error.hpp"
#include "net/stream.hpp"

namespace tsugi::net {

/// A stream, or an error and its cause.
struct ConnectResult {
  std::optional<Stream> stream;
  CallError error = CallError::none;
  std::string cause;

  static ConnectResult make_failure(CallError error, std::string cause);
  /// The result for a wait in `stage` that was cancelled or timed out.
  static ConnectResult make_interrupted(const Cancellation& cancellation, std::string_view stage);
};

/// Resolves the host or its proxy, tries each address, opens the proxy's tunnel, and completes the TLS
/// handshake if the origin has one.
Task<ConnectResult> connect(const Origin& origin, Deadline deadline, Cancellation& cancellation);

}  // namespace tsugi::net
