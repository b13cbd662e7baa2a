#pragma once

#include <memory>
#include <string>

#include "core/endpoint.hpp"

struct ssl_ctx_st;
struct ssl_st;

namespace tsugi::net {

struct TlsSessionDeleter {
  void operator()(ssl_st* session) const;
};

using TlsSession = std::unique_ptr<ssl_st, TlsSessionDeleter>;

/// Creates a session (TLS 1.2 or later) that requires a trusted certificate for `origin.host`. CA
/// certificates are loaded on first use. Returns null on failure; see `get_tls_error`.
TlsSession create_client_session(const Origin& origin);
/// Makes later sessions reload the CA certificates and resume no earlier session.
void clear_tls_client_cache();

/// A server's certificate chain and private key.
using Certificate = std::shared_ptr<ssl_ctx_st>;

/// Reads two PEM files, or throws `std::runtime_error` naming the file and the cause.
Certificate load_certificate(const std::string& chain_file, const std::string& key_file);
/// TLS 1.2 or later.
TlsSession create_server_session(const Certificate& certificate);

/// Returns this thread's last OpenSSL error, or empty if the cause is not TLS. `session` may be null.
std::string get_tls_error(const ssl_st* session);

}  // namespace tsugi::net
