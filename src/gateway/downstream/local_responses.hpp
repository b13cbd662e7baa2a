#pragma once

#include "dialect/codec.hpp"
#include "net/exchange.hpp"

namespace tsugi::gateway {

/// Responses and errors that the gateway generates itself.

inline constexpr std::string_view json_content_type = "application/json";

void respond_json(net::Exchange& exchange, std::string_view body);
/// The response must not have started.
void send_error(net::Exchange& exchange, const dialect::DialectCodec& codec, const dialect::ApiError& error);
/// For a route that has no dialect: uses the format of the default dialect.
inline void send_error(net::Exchange& exchange, const dialect::ApiError& error) {
  send_error(exchange, dialect::get_codec(Dialect{}), error);
}
/// `remaining_delay` is the rest of the provider's `Retry-After` delay.
void add_retry_headers(const dialect::ApiError& error, Duration remaining_delay, net::HeaderBlock& headers);

/// For an unknown path (404) or an unsupported method (405).
dialect::ApiError make_route_error(const net::Request& request, bool wrong_method);
/// For a call that failed without an error from the provider.
dialect::ApiError make_call_error(FailureClass kind, std::string_view cause);
/// Replaces the provider's auth error, which may quote the operator's key.
dialect::ApiError make_provider_key_error();

}  // namespace tsugi::gateway
