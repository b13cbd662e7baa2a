#include "net/connect.hpp"

#include <algorithm>
#include <map>
#include <memory>
#include <vector>

#include <boost/asio/ip/tcp.hpp>

#include "net/loop_local.hpp"
#include "net/tunnel.hpp"

namespace tsugi::net {
namespace {

using boost::asio::ip::address;
using boost::asio::ip::tcp;
using boost::system::error_code;

constexpr auto dns_cache_ttl = std::chrono::seconds{5};
constexpr Clock::duration min_timeout_per_address = std::chrono::seconds{2};

struct DnsLookup {
  std::vector<address> addresses;
  error_code error;
  Deadline expires_at = no_deadline;
  /// Requested when the lookup completes. A `Cancellation`, because it can wake several tasks.
  Cancellation resolved;
};

/// Asio resolves names serially, so concurrent connections to one host share a lookup.
class DnsCache {
 public:
  std::shared_ptr<DnsLookup> resolve_host(const std::string& host) {
    std::shared_ptr<DnsLookup>& lookup = lookups_[host];
    if (lookup && Clock::now() < lookup->expires_at) {
      return lookup;
    }
    lookup = std::make_shared<DnsLookup>();
    resolver_.async_resolve(host, "0", tcp::resolver::numeric_service,
                            [lookup](const error_code& error, const tcp::resolver::results_type& results) {
                              for (const auto& result : results) {
                                lookup->addresses.push_back(result.endpoint().address());
                              }
                              lookup->error = error;
                              lookup->expires_at = error ? Clock::now() : Clock::now() + dns_cache_ttl;
                              lookup->resolved.request();
                            });
    return lookup;
  }

 private:
  boost::asio::ip::basic_resolver<tcp, Executor> resolver_{Loop::get_current().get_executor()};
  std::map<std::string, std::shared_ptr<DnsLookup>> lookups_;
};

Task<ConnectResult> connect_to_endpoint(tcp::endpoint endpoint, Deadline deadline,
                                        Cancellation& cancellation) {
  struct ConnectState {
    AsyncEvent completed;
    error_code error;
  };
  const auto state = std::make_shared<ConnectState>();
  boost::asio::basic_stream_socket<tcp, Executor> socket{Loop::get_current().get_executor()};
  socket.async_connect(endpoint, [state](const error_code& error) {
    state->error = error;
    state->completed.set();
  });
  if (!co_await state->completed.wait(deadline, cancellation)) {
    co_return ConnectResult::make_interrupted(cancellation, "connecting");
  }
  if (state->error) {
    const int error_number = state->error.value();
    co_return ConnectResult::make_failure(
        error_number == EMFILE || error_number == ENFILE ? CallError::descriptor_limit : CallError::connect,
        describe_errno(error_number));
  }
  co_return ConnectResult{.stream = Stream{socket.release()}};
}

Task<ConnectResult> connect_by_name(const std::string& host, std::uint16_t port, Deadline deadline,
                                    Cancellation& cancellation) {
  const std::shared_ptr<DnsLookup> lookup = get_loop_local<DnsCache>().resolve_host(host);
  AsyncEvent resolved;
  const Cancellation::Hook hook{lookup->resolved, [&resolved] { resolved.set(); }};
  if (!co_await resolved.wait(deadline, cancellation)) {
    co_return ConnectResult::make_interrupted(cancellation, "the name lookup");
  }
  if (lookup->addresses.empty()) {
    co_return ConnectResult::make_failure(CallError::resolve,
                                          "cannot resolve " + host + ": " + lookup->error.message());
  }
  ConnectResult result;
  auto remaining_count = std::ssize(lookup->addresses);
  for (const address& candidate : lookup->addresses) {
    // An address that drops packets must leave time for the others.
    const Deadline now = Clock::now();
    const Deadline address_deadline =
        now + std::max((deadline - now) / remaining_count--, min_timeout_per_address);
    const tcp::endpoint endpoint{candidate, port};
    result = co_await connect_to_endpoint(endpoint, std::min(address_deadline, deadline), cancellation);
    if (result.stream || cancellation.is_requested() || Clock::now() >= deadline) {
      break;
    }
  }
  co_return result;
}

Task<ConnectResult> perform_client_handshake(Stream stream, const Origin& origin, Deadline deadline,
                                             Cancellation& cancellation) {
  TlsSession session = create_client_session(origin);
  if (!session) {
    const std::string roots = origin.ca_file.empty() ? "the system's certificates" : origin.ca_file;
    co_return ConnectResult::make_failure(CallError::tls,
                                          "cannot set up TLS with " + roots + ": " + get_tls_error(nullptr));
  }
  stream.start_tls(std::move(session));
  const Cancellation::Hook hook{cancellation, [&stream] { stream.interrupt(); }};
  for (IoStatus status = stream.advance_handshake(); status != IoStatus::ok;
       status = stream.advance_handshake()) {
    if (status != IoStatus::would_block) {
      co_return ConnectResult::make_failure(stream.has_tls_error() ? CallError::tls : CallError::connect,
                                            stream.get_error());
    }
    if (cancellation.is_requested() || !co_await stream.wait_until_ready(deadline)) {
      co_return ConnectResult::make_interrupted(cancellation, "the TLS handshake");
    }
  }
  co_return ConnectResult{.stream = std::move(stream)};
}

Task<ConnectResult> connect_to_host(const std::string& host, std::uint16_t port, Deadline deadline,
                                    Cancellation& cancellation) {
  error_code parse_error;
  const tcp::endpoint literal{boost::asio::ip::make_address(host, parse_error), port};
  return parse_error ? connect_by_name(host, port, deadline, cancellation)
                     : connect_to_endpoint(literal, deadline, cancellation);
}

Task<ConnectResult> connect_via_proxy(const Origin& origin, Deadline deadline, Cancellation& cancellation) {
  const Proxy& proxy = *origin.proxy;
  ConnectResult result = co_await connect_to_host(proxy.host, proxy.port, deadline, cancellation);
  if (result.stream) {
    result = co_await open_tunnel(std::move(*result.stream), origin, deadline, cancellation);
  }
  if (!result.stream) {
    result.cause = "proxy " + format_host_port(proxy.host, proxy.port) + ": " + result.cause;
  }
  co_return result;
}

}  // namespace

ConnectResult ConnectResult::make_failure(CallError error, std::string cause) {
  return {.error = error, .cause = std::move(cause)};
}

ConnectResult ConnectResult::make_interrupted(const Cancellation& cancellation, std::string_view stage) {
  return cancellation.is_requested()
             ? make_failure(CallError::cancelled, "cancelled")
             : make_failure(CallError::connect_timeout, std::string{stage} + " timed out");
}

Task<ConnectResult> connect(const Origin& origin, Deadline deadline, Cancellation& cancellation) {
  ConnectResult result;
  if (origin.proxy) {
    result = co_await connect_via_proxy(origin, deadline, cancellation);
  } else {
    result = co_await connect_to_host(origin.host, origin.port, deadline, cancellation);
  }
  if (result.stream && origin.tls) {
    result = co_await perform_client_handshake(std::move(*result.stream), origin, deadline, cancellation);
  }
  co_return result;
}

}  // namespace tsugi::net
