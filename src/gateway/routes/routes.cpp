#include "gateway/routes/routes.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "core/text.hpp"
#include "gateway/context/authentication.hpp"
#include "gateway/downstream/local_responses.hpp"
#include "gateway/responses/stored_routes.hpp"
#include "gateway/routes/admin_routes.hpp"
#include "gateway/routes/dashboard_routes.hpp"
#include "gateway/routes/model_call.hpp"
#include "gateway/routes/model_list.hpp"

namespace tsugi::gateway {
namespace {

constexpr auto model_routes = std::to_array<ModelRoute>({
    {"/chat/completions", Dialect::chat, CallKind::generation},
    {"/messages", Dialect::messages, CallKind::generation},
    {"/messages/count_tokens", Dialect::messages, CallKind::token_count},
    {"/responses", Dialect::responses, CallKind::generation},
    {"/responses/compact", Dialect::responses, CallKind::native_compaction},
    {"/responses/input_tokens", Dialect::responses, CallKind::token_count},
    {"/embeddings", Dialect::chat, CallKind::embedding},
});

/// The SDKs disagree on whether a base URL includes `/v1`, so the prefix is optional.
std::string_view strip_version(std::string_view path) {
  while (path.starts_with("/v1/")) {
    path.remove_prefix(3);
  }
  return path;
}

const dialect::DialectCodec& infer_codec(std::string_view path, Headers headers) {
  const bool anthropic =
      strip_version(path).starts_with("/messages") || !find_header(headers, "anthropic-version").empty();
  return dialect::get_codec(anthropic ? Dialect::messages : Dialect::chat);
}

/// Probes send any `Host`, so they skip `check_origin` and return only the status.
net::Task<> serve_probe(std::shared_ptr<const GatewayContext> gateway, bool draining,
                        net::Exchange& exchange) {
  std::string_view state = "ok";
  const bool is_readiness = exchange.get_request().path == "/readyz";
  if (is_readiness && draining) {
    state = "draining";
  } else if (is_readiness && has_spend_limit(*gateway->settings)) {
    const Day today = gateway->settings->spend.calendar.get_day(get_wall_time());
    const auto total = co_await load_day_total(*gateway, today);
    state = total ? state : "store_unreadable";
  }
  net::HeaderBlock headers;
  headers.add("content-type", "application/json");
  exchange.respond(state == "ok" ? 200 : 503, headers, fmt::format(R"({{"status":"{}"}})", state));
}

/// Every route that calls no model.
net::Task<> serve_locally(std::shared_ptr<const GatewayContext> gateway, net::Exchange& exchange,
                          bool wrong_method) {
  const net::Request& request = exchange.get_request();
  const std::string_view path = strip_version(request.path);
  const dialect::DialectCodec& codec = infer_codec(path, request.headers);
  const bool is_read = request.method == "GET" || request.method == "HEAD";
  const bool is_model_list = is_read && (path == "/models" || path.starts_with("/models/"));
  const config::Settings& settings = *gateway->settings;
  const Identity identity = identify_caller(settings, request.headers);
  if (const auto error = (is_model_list ? check_client : check_origin)(settings, request.headers, identity)) {
    send_error(exchange, codec, *error);
  } else if (is_model_list) {
    co_await serve_models(settings, identity, codec, path, exchange);
  } else if (is_read && (path == "/health" || path == "/api/hello")) {
    respond_json(exchange, R"({"status":"ok"})");
  } else if (path == "/responses" && to_lower(find_header(request.headers, "upgrade")) == "websocket") {
    // Codex falls back to HTTP on this status.
    send_error(
        exchange, codec,
        {.status = 426, .code = "websocket_not_served", .message = "tsugi serves Responses over HTTP only."});
  } else {
    send_error(exchange, codec, make_route_error(request, wrong_method));
  }
}

}  // namespace

void Routes::set_context(std::shared_ptr<const GatewayContext> gateway) {
  const std::scoped_lock lock(mutex_);
  gateway_.swap(gateway);
  latest_ = gateway_.get();
}

/// Each thread has its own reference count, to avoid contention between threads.
const std::shared_ptr<const GatewayContext>& Routes::get_context() {
  thread_local std::shared_ptr<const GatewayContext> local;
  if (local.get() != latest_) {
    const std::scoped_lock lock(mutex_);
    local = {std::make_shared<std::shared_ptr<const GatewayContext>>(gateway_), gateway_.get()};
  }
  return local;
}

bool Routes::is_probe(std::string_view path) const {
  return path == "/livez" || path == "/readyz" || path == "/health";
}

net::Task<> Routes::serve(net::Exchange& exchange) {
  const std::shared_ptr<const GatewayContext>& gateway = get_context();
  const net::Request& request = exchange.get_request();
  const std::string_view path = strip_version(request.path);
  const auto* route = std::ranges::find(model_routes, path, &ModelRoute::path);
  if (route != model_routes.end() && request.method == "POST") {
    return serve_model_call(gateway, idempotency_, *route, exchange);
  }
  if ((request.path == "/livez" || request.path == "/readyz") &&
      (request.method == "GET" || request.method == "HEAD")) {
    return serve_probe(gateway, draining_, exchange);
  }
  if (route == model_routes.end() && path.starts_with(responses::stored_prefix)) {
    return responses::serve_stored_response(gateway, path, exchange);
  }
  if (request.path == "/metrics") {
    return serve_metrics(gateway, exchange);
  }
  if (request.path.starts_with("/admin/")) {
    return serve_admin(gateway, exchange);
  }
  if (is_dashboard_path(request.path)) {
    return serve_dashboard(gateway, exchange);
  }
  return serve_locally(gateway, exchange, route != model_routes.end());
}

std::string Routes::format_error_body(const net::LocalError& error) {
  dialect::ApiError api_error{.status = error.status, .code = "bad_request", .message = error.message};
  if (error.status == 413) {
    // Clients compact their own history on this code and message.
    api_error.code = "context_length_exceeded";
    api_error.message =
        "prompt is too long: the input exceeds the context window of this gateway. " + error.message;
  } else if (error.status == 503) {
    api_error.code = "gateway_unavailable";
  }
  return infer_codec(error.path, error.headers).write_error(api_error);
}

}  // namespace tsugi::gateway
