#pragma once

#include "net/connect.hpp"

namespace tsugi::net {

/// Opens a CONNECT tunnel to `origin` over `stream`, a connection to `origin.proxy`.
Task<ConnectResult> open_tunnel(Stream stream, const Origin& origin, Deadline deadline,
                                Cancellation& cancellation);

}  // namespace tsugi::net
