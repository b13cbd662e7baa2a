#include "gateway/downstream/local_responses.hpp"

#include <fmt/format.h>

#include "core/text.hpp"

namespace tsugi::gateway {

void respond_json(net::Exchange& exchange, std::string_view body) {
  net::HeaderBlock headers;
  headers.add("content-type", json_content_type);
  exchange.respond(200, headers, body);
}

void send_error(net::Exchange& exchange, const dialect::DialectCodec& codec, const dialect::ApiError& error) {
  net::HeaderBlock headers;
  headers.add("content-type", json_content_type);
  add_retry_headers(error, {}, headers);
  exchange.respond(error.status, headers, codec.write_error(error));
}

void add_retry_headers(const dialect::ApiError& error, Duration remaining_delay, net::HeaderBlock& headers) {
  // SDK retries would multiply the gateway's, so they are disabled unless `error.retry_after` is set.
  headers.add("x-should-retry", error.retry_after ? "true" : "false");
  if (const Duration delay = error.retry_after.value_or(remaining_delay); delay > Duration{}) {
    headers.add("retry-after", std::chrono::ceil<std::chrono::seconds>(delay).count());
    headers.add("retry-after-ms", delay.count());
  }
}

dialect::ApiError make_route_error(const net::Request& request, bool wrong_method) {
  return {.status = wrong_method ? 405 : 404,
          .code = wrong_method ? "method_not_allowed" : "unknown_route",
          .message =
              fmt::format("tsugi does not serve {} {}.", request.method, get_utf8_prefix(request.path, 200))};
}

dialect::ApiError make_call_error(FailureClass kind, std::string_view cause) {
  return {.status = kind == FailureClass::timeout ? 504 : 502,
          .code = std::string(name(kind)),
          .message = fmt::format("The call to the provider failed: {}.", cause)};
}

dialect::ApiError make_provider_key_error() {
  return {.status = 502,
          .code = "provider_key_refused",
          .message = "The provider rejected the gateway's own key. The gateway's operator must fix it."};
}

}  // namespace tsugi::gateway
