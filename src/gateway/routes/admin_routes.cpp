#include "gateway/routes/admin_routes.hpp"

#include <algorithm>

#include <spdlog/spdlog.h>

#include "gateway/context/authentication.hpp"
#include "gateway/downstream/local_responses.hpp"
#include "gateway/routes/spend_report.hpp"

namespace tsugi::gateway {
namespace {

struct SpendRoute {
  std::string_view method;
  std::string_view path;
  /// Absent for a read-only route.
  std::optional<bool> sets_stopped;
};

constexpr auto spend_routes = std::to_array<SpendRoute>({
    {"GET", "/admin/spend", std::nullopt},
    {"POST", "/admin/spend/stop", true},
    {"POST", "/admin/spend/resume", false},
});

/// Without an operator key, only loopback clients may read the metrics.
std::optional<dialect::ApiError> check_metrics_access(const config::Settings& settings,
                                                      const net::Request& request) {
  auto error = !settings.operator_key && settings.server.on_loopback
                   ? check_origin(settings, request.headers, identify_caller(settings, request.headers))
                   : check_operator(settings, request.headers);
  const bool is_read = request.method == "GET" || request.method == "HEAD";
  return error || is_read ? error : make_route_error(request, true);
}

net::Task<> serve_spend(const GatewayContext& gateway, std::optional<bool> sets_stopped,
                        net::Exchange& exchange) {
  admission::SpendStore& store = *gateway.stores.spend;
  dialect::ApiError store_error{
      .status = 503, .code = "spend_unreadable", .message = "The spend cannot be read."};
  if (sets_stopped) {
    const bool changed = co_await await_store_result<bool>(
        [&](auto handler) { store.set_stopped(*sets_stopped, std::move(handler)); });
    if (!changed) {
      store_error.message = "The store did not confirm the change, so it may not have been made.";
      send_error(exchange, store_error);
      co_return;
    }
    spdlog::warn("the operator {} spending", *sets_stopped ? "stopped" : "resumed");
    store_error.message = "The change was made, but the spend cannot be read.";
  }
  const Day today = gateway.settings->spend.calendar.get_day(get_wall_time());
  const auto total = co_await load_day_total(gateway, today);
  if (total) {
    respond_json(exchange, SpendReport(*gateway.settings, today, *total).to_json());
  } else {
    send_error(exchange, store_error);
  }
}

}  // namespace

net::Task<std::optional<admission::DayTotal>> load_day_total(const GatewayContext& gateway, Day day) {
  co_return co_await await_store_result<std::optional<admission::DayTotal>>(
      [&](auto handler) { gateway.stores.spend->get_total(day, std::move(handler)); });
}

net::Task<> serve_admin(std::shared_ptr<const GatewayContext> gateway, net::Exchange& exchange) {
  const net::Request& request = exchange.get_request();
  const auto* route = std::ranges::find(spend_routes, request.path, &SpendRoute::path);
  if (const auto error = check_operator(*gateway->settings, request.headers)) {
    send_error(exchange, *error);
  } else if (route == spend_routes.end() || route->method != request.method) {
    send_error(exchange, make_route_error(request, route != spend_routes.end()));
  } else {
    co_await serve_spend(*gateway, route->sets_stopped, exchange);
  }
}

net::Task<> serve_metrics(std::shared_ptr<const GatewayContext> gateway, net::Exchange& exchange) {
  const config::Settings& settings = *gateway->settings;
  if (const auto error = check_metrics_access(settings, exchange.get_request())) {
    send_error(exchange, *error);
    co_return;
  }
  report::GaugeValues gauges{.limit = settings.spend.limit,
                             .dropped_rows = gateway->ledger.get_dropped_row_count()};
  if (const auto total =
          co_await load_day_total(*gateway, settings.spend.calendar.get_day(get_wall_time()))) {
    gauges.spend = {total->global.spent, total->global.reserved, total->stopped};
  }
  gauges.health_snapshots = gateway->health.get_snapshots(get_monotonic_time());
  net::HeaderBlock headers;
  headers.add("content-type", "text/plain; version=0.0.4; charset=utf-8");
  exchange.respond(200, headers, gateway->process.metrics.format_text(gauges));
}

}  // namespace tsugi::gateway
