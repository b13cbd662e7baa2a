#include "net/tls.hpp"

#include <chrono>
#include <map>
#include <mutex>
#include <new>
#include <stdexcept>
#include <system_error>
#include <tuple>

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

namespace tsugi::net {
namespace {

using SslContext = std::shared_ptr<SSL_CTX>;
using SessionTicket =
    std::unique_ptr<SSL_SESSION, decltype([](SSL_SESSION* ticket) { SSL_SESSION_free(ticket); })>;

/// A resumed handshake verifies no certificate, so the last verification must be recent.
constexpr auto session_ticket_ttl = std::chrono::minutes{10};

/// Resumption state for one server. Resumption shortens the handshake, and lets connections share one copy of
/// the certificates.
struct CachedTlsSession {
  /// A ticket from a session under another context, with other CA certificates, is not stored.
  const SSL_CTX* context = nullptr;
  SessionTicket ticket;
  std::chrono::steady_clock::time_point expires_at;
};

struct TlsClientCache {
  std::mutex mutex;
  std::map<std::string, SslContext> contexts_by_ca_file;
  /// Keyed by CA file, host and port. Sessions point into it, so no entry is erased.
  std::map<std::tuple<std::string, std::string, std::uint16_t>, CachedTlsSession> sessions;
};

TlsClientCache& get_tls_cache() {
  static TlsClientCache cache;
  return cache;
}

/// Tickets are copied, since OpenSSL invalidates the ticket of a connection that ends abruptly.
int store_ticket(SSL* session, SSL_SESSION* ticket) {
  CachedTlsSession& cached = *static_cast<CachedTlsSession*>(SSL_get_app_data(session));
  const std::scoped_lock lock{get_tls_cache().mutex};
  if (SSL_session_reused(session) == 0 && SSL_get_SSL_CTX(session) == cached.context) {
    cached.ticket.reset(SSL_SESSION_dup(ticket));
    cached.expires_at = std::chrono::steady_clock::now() + session_ticket_ttl;
  }
  return 0;
}

SslContext make_client_context(const std::string& ca_file) {
  SslContext context{SSL_CTX_new(TLS_client_method()), &SSL_CTX_free};
  if (!context) {
    return nullptr;
  }
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL_STORE);
  SSL_CTX_sess_set_new_cb(context.get(), &store_ticket);
  const int loaded = ca_file.empty() ? SSL_CTX_set_default_verify_paths(context.get())
                                     : SSL_CTX_load_verify_locations(context.get(), ca_file.c_str(), nullptr);
  return loaded == 1 ? context : nullptr;
}

TlsSession make_resumable_session(const Origin& origin) {
  const std::scoped_lock lock{get_tls_cache().mutex};
  SslContext& context = get_tls_cache().contexts_by_ca_file[origin.ca_file];
  if (!context) {
    context = make_client_context(origin.ca_file);
  }
  TlsSession session{context ? SSL_new(context.get()) : nullptr};
  if (session) {
    CachedTlsSession& cached = get_tls_cache().sessions[{origin.ca_file, origin.host, origin.port}];
    cached.context = context.get();
    SSL_set_app_data(session.get(), &cached);
    if (cached.ticket && std::chrono::steady_clock::now() < cached.expires_at) {
      SSL_set_session(session.get(), SessionTicket{SSL_SESSION_dup(cached.ticket.get())}.get());
    }
  }
  return session;
}

bool set_expected_host(SSL* session, const std::string& host) {
  // An IP address is verified against the certificate's IP addresses, and must not be sent as SNI.
  if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session), host.c_str()) == 1) {
    return true;
  }
  SSL_set_hostflags(session, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
  return SSL_set1_host(session, host.c_str()) == 1 && SSL_set_tlsext_host_name(session, host.c_str()) == 1;
}

}  // namespace

void TlsSessionDeleter::operator()(ssl_st* session) const {
  SSL_free(session);
}

TlsSession create_client_session(const Origin& origin) {
  ERR_clear_error();
  TlsSession session = make_resumable_session(origin);
  if (!session || !set_expected_host(session.get(), origin.host)) {
    return nullptr;
  }
  SSL_set_connect_state(session.get());
  return session;
}

void clear_tls_client_cache() {
  const std::scoped_lock lock{get_tls_cache().mutex};
  get_tls_cache().contexts_by_ca_file.clear();
  for (auto& [name, cached] : get_tls_cache().sessions) {
    cached = {};
  }
}

Certificate load_certificate(const std::string& chain_file, const std::string& key_file) {
  ERR_clear_error();
  SslContext context{SSL_CTX_new(TLS_server_method()), &SSL_CTX_free};
  if (!context) {
    throw std::runtime_error("cannot set up TLS: " + get_tls_error(nullptr));
  }
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  // Tickets resume sessions without server-side state.
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
  // For an encrypted key OpenSSL would wait for a passphrase from the terminal.
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return -1; });
  if (SSL_CTX_use_certificate_chain_file(context.get(), chain_file.c_str()) != 1) {
    throw std::runtime_error("cannot use " + chain_file + " as a PEM certificate: " + get_tls_error(nullptr));
  }
  if (SSL_CTX_use_PrivateKey_file(context.get(), key_file.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context.get()) != 1) {
    throw std::runtime_error("cannot use " + key_file +
                             " as the certificate's unencrypted PEM key: " + get_tls_error(nullptr));
  }
  return context;
}

TlsSession create_server_session(const Certificate& certificate) {
  TlsSession session{SSL_new(certificate.get())};
  if (!session) {
    throw std::bad_alloc();
  }
  SSL_set_accept_state(session.get());
  return session;
}

std::string get_tls_error(const ssl_st* session) {
  const unsigned long error = ERR_peek_error();
  ERR_clear_error();
  if (session != nullptr && SSL_get_verify_result(session) != X509_V_OK) {
    return std::string("its certificate was rejected: ") +
           X509_verify_cert_error_string(SSL_get_verify_result(session));
  }
  if (ERR_SYSTEM_ERROR(error)) {
    return std::generic_category().message(ERR_GET_REASON(error));
  }
  const char* reason = ERR_reason_error_string(error);
  return reason == nullptr ? "" : reason;
}

}  // namespace tsugi::net
