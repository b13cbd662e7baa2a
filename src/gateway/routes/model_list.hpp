#pragma once

#include <string_view>

#include "dialect/codec.hpp"
#include "gateway/context/authentication.hpp"
#include "net/exchange.hpp"

namespace tsugi::gateway {

/// Serves `/models` and `/models/NAME`: the models visible to the caller or, if none are configured, the
/// provider's own response.
net::Task<> serve_models(const config::Settings& settings, const Identity& identity,
                         const dialect::DialectCodec& codec, std::string_view path, net::Exchange& exchange);

}  // namespace tsugi::gateway
