#pragma once

#include <cstdint>

#include "core/enum_names.hpp"

namespace tsugi::net {

enum class CallError : std::uint8_t {
  none,
  resolve,
  connect,
  /// The process has no free file descriptor.
  descriptor_limit,
  connect_timeout,
  tls,
  /// Connection reset or premature EOF.
  closed,
  timeout,
  malformed,
  too_large,
  /// The process-wide quota of buffered bytes is exhausted.
  buffer_limit,
  cancelled,
};

constexpr auto get_names(CallError /*tag*/) {
  return make_names("none", "resolve", "connect", "exhausted", "connect_timeout", "tls", "closed", "timeout",
                    "malformed", "too_large", "no_room", "cancelled");
}

}  // namespace tsugi::net
