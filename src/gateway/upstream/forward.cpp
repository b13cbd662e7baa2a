#include "gateway/upstream/forward.hpp"

#include "core/text.hpp"
#include "gateway/context/header_rules.hpp"
#include "gateway/downstream/local_responses.hpp"
#include "gateway/upstream/upstream_request.hpp"
#include "net/http_client_call.hpp"

namespace tsugi::gateway {

net::Task<> forward_request(UpstreamTarget upstream, const Identity& identity,
                            const dialect::DialectCodec& codec, std::string path, net::Exchange& exchange) {
  const net::Request& request = exchange.get_request();
  const ModelSpec& model = *upstream.model;
  const ProviderSpec& provider = *model.provider;
  // Path traversal could reach other provider routes with the operator's key.
  if (const std::string lower = to_lower(path); contains(lower, "..") || contains(lower, "%2e")) {
    send_error(exchange, codec,
               {.status = 404, .code = "unknown_route", .message = "The path contains `..`."});
    co_return;
  }
  const std::string target = make_request_target(provider.endpoint, path, request.query);
  const net::HeaderBlock request_headers =
      make_upstream_headers(request.headers, upstream, {.has_provider_key = identity.has_provider_key});
  net::HttpClientCall call(provider.endpoint.origin, exchange.get_disconnect_token());
  const net::CallError error =
      co_await call.start({.method = request.method == "HEAD" ? "GET" : request.method,
                           .target = target,
                           .headers = request_headers,
                           .body = {&request.body, 1},
                           .use_pool = false},
                          model.timeouts.connect, net::Clock::now() + model.timeouts.reply);
  if (error != net::CallError::none) {
    send_error(exchange, codec, make_call_error(FailureClass::server_error, call.describe_error(error)));
    co_return;
  }
  if ((call.get_status() == 401 || call.get_status() == 403) && !provider.uses_caller_key()) {
    send_error(exchange, codec, make_provider_key_error());
    co_return;
  }
  net::HeaderBlock headers;
  headers.add("content-type", find_header(call.get_headers(), "content-type"));
  add_provider_headers(call.get_headers(), provider, headers);
  exchange.begin_stream(call.get_status(), headers);
  while (true) {
    const net::HttpClientCall::BodyChunk chunk = co_await call.read(net::Clock::now() + model.timeouts.idle);
    if (chunk.error != net::CallError::none || chunk.is_last) {
      chunk.is_last ? exchange.end_stream(chunk.bytes) : exchange.abort();
      co_return;
    }
    exchange.send(chunk.bytes);
    co_await exchange.wait_until_drained();
  }
}

}  // namespace tsugi::gateway
