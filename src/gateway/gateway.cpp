#include "gateway/gateway.hpp"

#include <algorithm>
#include <stdexcept>
#include <tuple>

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include "gateway/routes/routes.hpp"
#include "net/server.hpp"

namespace tsugi::gateway {
namespace {

/// For the stores, event loops, DNS lookups and connections that are being rejected.
constexpr std::size_t reserved_descriptors = 128;

/// Each client may need a connection to a provider too.
std::size_t compute_max_connections(std::size_t requested) {
  const std::size_t descriptors = net::raise_descriptor_limit();
  const std::size_t supported = (descriptors - std::min(reserved_descriptors, descriptors / 2)) / 2;
  if (supported < requested) {
    spdlog::info("the limit of {} open files allows {} connections", descriptors, supported);
  }
  return std::min(requested, supported);
}

net::Certificate load_server_certificate(const config::ServerSettings& server) {
  return server.tls_cert.empty() ? nullptr : net::load_certificate(server.tls_cert, server.tls_key);
}

net::ServerOptions make_server_options(const config::ServerSettings& server, const ProcessState& process) {
  const config::ListenerLimits& limits = server.limits;
  return {.host = server.host,
          .port = server.port,
          .threads = server.threads,
          .certificate = load_server_certificate(server),
          .max_connections = compute_max_connections(static_cast<std::size_t>(limits.max_connections)),
          .buffer_quota = process.buffer_quota,
          .header_timeout = limits.receive_timeout,
          .body_timeout = limits.receive_timeout,
          .send_timeout = limits.send_timeout};
}

auto get_store_identity(const config::StoreSettings& store) {
  const RedisAddress redis = store.redis.value_or(RedisAddress{});
  return std::tuple(store.path, store.max_content_bytes, redis.origin, redis.user, redis.password,
                    redis.database);
}

/// The embedded store does not wait for commits unless it was opened to enforce limits.
bool enforces_on_embedded_store(const config::Settings& settings) {
  return !settings.store.redis && (settings.opening || has_spend_limit(settings));
}

void check_reloadable(const config::Settings& initial, const config::Settings& next) {
  const config::ServerSettings& previous = initial.server;
  const config::ServerSettings& server = next.server;
  const std::initializer_list<std::pair<bool, std::string_view>> changes{
      {previous.host != server.host || previous.port != server.port, "a change to server.listen"},
      {previous.threads != server.threads, "a change to server.threads"},
      {previous.log_format != server.log_format, "a change to server.log_format"},
      {previous.tls_cert.empty() != server.tls_cert.empty(), "turning TLS on or off"},
      {previous.limits != server.limits,
       "a change to server.max_connections, max_buffered_mb, receive_timeout or send_timeout"},
      {get_store_identity(initial.store) != get_store_identity(next.store),
       "a change to [store], other than retention_days,"},
      {!enforces_on_embedded_store(initial) && enforces_on_embedded_store(next),
       "the first spend limit or session opening on the embedded store"},
  };
  for (const auto& [changed, description] : changes) {
    if (changed) {
      throw std::runtime_error(fmt::format("{} needs a restart", description));
    }
  }
}

}  // namespace

struct Gateway::Impl {
  explicit Impl(const std::shared_ptr<const config::Settings>& settings)
      : initial(settings),
        process(*settings),
        routes(std::make_shared<const GatewayContext>(settings, process)),
        server(make_server_options(settings->server, process), routes) {
    process.ledger.set_retention(settings->store.retention);
  }

  std::shared_ptr<const config::Settings> initial;
  ProcessState process;
  Routes routes;
  net::Server server;
};

Gateway::Gateway(const std::shared_ptr<const config::Settings>& settings)
    : impl_(std::make_unique<Impl>(settings)) {}

Gateway::~Gateway() = default;

std::uint16_t Gateway::get_port() const {
  return impl_->server.get_port();
}

void Gateway::reload(const std::shared_ptr<const config::Settings>& settings) {
  check_reloadable(*impl_->initial, *settings);
  net::Certificate certificate = load_server_certificate(settings->server);
  impl_->routes.set_context(std::make_shared<const GatewayContext>(settings, impl_->process));
  impl_->server.set_certificate(std::move(certificate));
  net::clear_tls_client_cache();
  impl_->process.ledger.set_retention(settings->store.retention);
}

void Gateway::drain() {
  impl_->routes.set_draining();
  impl_->server.drain();
}

bool Gateway::is_idle() const {
  return impl_->server.is_idle();
}

void Gateway::shutdown() {
  impl_->server.shutdown(Duration::zero());
  impl_->process.ledger.flush();
  impl_->process.latency_file.save();
}

}  // namespace tsugi::gateway
