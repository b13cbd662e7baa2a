#include "gateway/routes/dashboard_routes.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "embedded/dashboard_files.hpp"
#include "gateway/context/authentication.hpp"
#include "gateway/context/query_string.hpp"
#include "gateway/downstream/local_responses.hpp"
#include "gateway/routes/admin_routes.hpp"
#include "gateway/routes/spend_report.hpp"
#include "net/concurrency.hpp"
#include "report/dashboard/overview.hpp"
#include "report/dashboard/request_search.hpp"
#include "store/error.hpp"

namespace tsugi::gateway {
namespace {

using namespace std::chrono_literals;

constexpr int chart_bar_count = 60;
constexpr std::array<Duration, 4> chart_spans{5min, 1h, 6h, 24h};

void send_dashboard_response(net::Exchange& exchange, std::string_view type, std::string_view body) {
  net::HeaderBlock headers;
  headers.add("content-type", type);
  headers.add("cache-control", "no-store");
  headers.add("x-content-type-options", "nosniff");
  headers.add("referrer-policy", "no-referrer");
  headers.add(
      "content-security-policy",
      "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
      "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'");
  exchange.respond(200, headers, body);
}

void send_query_error(net::Exchange& exchange, const char* message) {
  send_error(exchange, {.status = 400, .code = "invalid_query", .message = message});
}

std::string_view get_content_type(std::string_view file) {
  if (file.ends_with(".html")) {
    return "text/html; charset=utf-8";
  }
  if (file.ends_with(".css")) {
    return "text/css; charset=utf-8";
  }
  return file.ends_with(".svg") ? "image/svg+xml" : "text/javascript; charset=utf-8";
}

void serve_file(net::Exchange& exchange) {
  constexpr std::string_view prefix = "/ui/";
  const std::string_view path = exchange.get_request().path;
  const std::string_view file_name = path.size() > prefix.size() ? path.substr(prefix.size()) : "index.html";
  const auto files = embedded::dashboard_files();
  if (const auto file = std::ranges::find(files, file_name, &EmbeddedFile::name); file != files.end()) {
    send_dashboard_response(exchange, get_content_type(file_name), file->text);
  } else {
    send_error(exchange, make_route_error(exchange.get_request(), false));
  }
}

net::Task<> serve_overview(const GatewayContext& gateway, const Query& query, net::Exchange& exchange) {
  const Duration span = parse_duration(get_parameter(query, "span", "1h")).value_or(Duration{});
  if (std::ranges::find(chart_spans, span) == chart_spans.end()) {
    send_query_error(exchange, "`span` takes 5m, 1h, 6h or 24h.");
    co_return;
  }
  const config::Settings& settings = *gateway.settings;
  const WallTime now = get_wall_time();
  const Day today = settings.spend.calendar.get_day(now);
  const auto total = co_await load_day_total(gateway, today);
  report::Overview overview{.health_snapshots = gateway.health.get_snapshots(get_monotonic_time()),
                            .spend_json = total ? SpendReport(settings, today, *total).to_json() : "null",
                            .has_session_opening = settings.opening.has_value()};
  std::string body;
  co_await net::run_on_thread_pool([&] {
    overview.activity = gateway.process.activity.read(
        {.ledger = settings.store.path,
         .now = now,
         .bar_width = span / chart_bar_count,
         .bars = chart_bar_count,
         .is_today = [&](WallTime time) { return settings.spend.calendar.get_day(time) == today; }});
    body = overview.to_json();
  });
  send_dashboard_response(exchange, "application/json", body);
}

net::Task<> serve_requests(const GatewayContext& gateway, const Query& query, net::Exchange& exchange) {
  const auto filter = from_name<report::RequestFilter>(get_parameter(query, "show", "all"));
  const std::string before = get_parameter(query, "before");
  const report::RequestSearch search{.text = std::string{trim(get_parameter(query, "q"))},
                                     .filter = filter.value_or(report::RequestFilter::all),
                                     .before = RequestId::parse(before)};
  if (!filter) {
    send_query_error(exchange, "`show` takes all, rescued, lost, cut_short or fallback.");
  } else if (!before.empty() && !search.before) {
    send_query_error(exchange, "`before` takes a request id.");
  } else {
    std::string body;
    co_await net::run_on_thread_pool(
        [&] { body = report::search_requests(gateway.settings->store.path, search); });
    send_dashboard_response(exchange, "application/json", body);
  }
}

}  // namespace

net::Task<> serve_dashboard(std::shared_ptr<const GatewayContext> gateway, net::Exchange& exchange) {
  const net::Request& request = exchange.get_request();
  const bool is_overview = request.path == "/ui/api/overview";
  if (request.method != "GET" && request.method != "HEAD") {
    send_error(exchange, make_route_error(request, true));
  } else if (!is_overview && request.path != "/ui/api/requests") {
    serve_file(exchange);
  } else if (const auto auth_error = check_operator(*gateway->settings, request.headers)) {
    send_error(exchange, *auth_error);
  } else if (const auto query = parse_query(request.query); !query) {
    send_query_error(exchange, "The query string is not percent-encoded.");
  } else {
    try {
      co_await (is_overview ? serve_overview : serve_requests)(*gateway, *query, exchange);
    } catch (const store::StoreError& error) {
      send_error(exchange, {.status = 503, .code = "ledger_unreadable", .message = error.what()});
    }
  }
}

}  // namespace tsugi::gateway
