#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "core/units.hpp"
#include "net/exchange.hpp"
#include "net/share.hpp"
#include "net/tls.hpp"

namespace tsugi::net {

/// An error that the server answers itself: 400, 408, 413, 415, 431, 503, or 500 for a handler that gave
/// no response.
struct Refusal {
  int status = 0;
  std::string message;
  /// These two are empty if the request did not get that far.
  std::string_view path;
  Headers headers;
};

/// Called on every loop's thread.
class Service {
 public:
  virtual ~Service() = default;

  virtual Task<> serve(Exchange& exchange) = 0;
  /// JSON.
  virtual std::string refusal_body(const Refusal& refusal) = 0;
  /// A probe is served even while the server is full or draining.
  virtual bool is_probe(std::string_view /*path*/) const { return false; }
};

struct ServerOptions {
  std::string host;
  /// 0: any free port.
  std::uint16_t port = 0;
  int threads = 1;
  /// Null for plain HTTP.
  Certificate certificate;
  std::size_t max_connections = 20'000;
  /// For the bodies of all open requests, as sent plus as decompressed. While the handlers overdraw it, new
  /// requests are refused.
  std::shared_ptr<Allowance> buffered = std::make_shared<Allowance>(std::size_t{1} << 30);
  /// Both as it is sent and once it is decompressed.
  std::size_t max_body = largest_request;
  std::size_t max_header = std::size_t{64} << 10;
  /// For the whole of a request's head, from its first byte; and for a TLS handshake.
  Duration header_timeout = std::chrono::seconds{30};
  /// For each 16 KB of a request's body.
  Duration body_timeout = std::chrono::seconds{30};
  /// For a client that takes nothing of what is queued for it.
  Duration send_timeout = std::chrono::seconds{60};
  /// Longer than the SDKs' pools keep a connection, so that it is the client that closes.
  Duration idle_timeout = std::chrono::seconds{120};
};

/// An HTTP/1.1 server with one loop a thread.
class Server {
 public:
  /// Binds and starts the threads, or throws std::runtime_error naming the address and the cause.
  Server(ServerOptions options, Service& service);
  /// Shuts down with no grace.
  ~Server();

  std::uint16_t port() const;
  /// For later connections.
  void set_certificate(Certificate certificate);
  /// Closes idle connections and makes each open exchange its connection's last. New connections get 503.
  void drain();
  /// No connection is open, other than those that are being turned away.
  bool idle() const;
  /// Stops accepting, closes idle connections, gives open exchanges `grace` to finish, cancels the rest and
  /// joins the threads. Not from one of those threads.
  void shutdown(Duration grace);

 private:
  class Listener;

  std::unique_ptr<Listener> listener_;
};

/// Raises the process's limit on open files as far as it may, and gives the new limit.
std::size_t raise_descriptor_limit();

}  // namespace tsugi::net
