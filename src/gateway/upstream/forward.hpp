#pragma once

#include <string>

#include "core/upstream_target.hpp"
#include "dialect/codec.hpp"
#include "gateway/context/authentication.hpp"
#include "net/exchange.hpp"

namespace tsugi::gateway {

/// Proxies a request that runs no model to `path` at the provider of `upstream`, without retries.
net::Task<> forward_request(UpstreamTarget upstream, const Identity& identity,
                            const dialect::DialectCodec& codec, std::string path, net::Exchange& exchange);

}  // namespace tsugi::gateway
