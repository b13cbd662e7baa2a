#include "net/support.hpp"

#include <array>
#include <csignal>
#include <filesystem>

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <poll.h>
#include <unistd.h>

namespace tsugi::net {
namespace {

sockaddr_in make_loopback_address(std::uint16_t port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

void set_socket_timeouts(int descriptor) {
  const timeval timeout{.tv_sec = 10};
  setsockopt(descriptor, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
  setsockopt(descriptor, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
}

}  // namespace

TestCertificate::TestCertificate(const std::string& names, long validity_seconds)
    : context_(SSL_CTX_new(TLS_server_method()), &SSL_CTX_free) {
  const std::shared_ptr<EVP_PKEY> key{EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"), &EVP_PKEY_free};
  const std::shared_ptr<X509> certificate{X509_new(), &X509_free};
  X509_set_version(certificate.get(), X509_VERSION_3);
  X509_gmtime_adj(X509_getm_notBefore(certificate.get()), -7200);
  X509_gmtime_adj(X509_getm_notAfter(certificate.get()), validity_seconds);
  X509_NAME* subject = X509_get_subject_name(certificate.get());
  X509_NAME_add_entry_by_txt(subject, "O", MBSTRING_ASC, reinterpret_cast<const unsigned char*>("test"), -1,
                             -1, 0);
  X509_set_issuer_name(certificate.get(), subject);
  X509_set_pubkey(certificate.get(), key.get());
  X509_EXTENSION* extension = X509V3_EXT_conf_nid(nullptr, nullptr, NID_subject_alt_name, names.c_str());
  X509_add_ext(certificate.get(), extension, -1);
  X509_EXTENSION_free(extension);
  X509_sign(certificate.get(), key.get(), nullptr);
  SSL_CTX_use_certificate(context_.get(), certificate.get());
  SSL_CTX_use_PrivateKey(context_.get(), key.get());

  file_ = std::filesystem::temp_directory_path() / "tsugi-certificate-XXXXXX";
  const std::shared_ptr<BIO> out{BIO_new_fd(mkstemp(file_.data()), BIO_CLOSE), &BIO_free};
  PEM_write_bio_X509(out.get(), certificate.get());
}

TestCertificate::~TestCertificate() {
  unlink(file_.c_str());
}

TlsSession TestCertificate::create_server_session() const {
  TlsSession session{SSL_new(context_.get())};
  SSL_set_accept_state(session.get());
  return session;
}

TestSocket::TestSocket(int descriptor) : descriptor_(descriptor) {
  const int enabled = 1;
  setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &enabled, sizeof enabled);
  set_socket_timeouts(descriptor);
}

TestSocket::TestSocket(TestSocket&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)), tls_(std::move(other.tls_)) {}

TestSocket TestSocket::connect_to(std::uint16_t port) {
  const int descriptor = socket(AF_INET, SOCK_STREAM, 0);
  const sockaddr_in address = make_loopback_address(port);
  if (descriptor < 0 ||
      connect(descriptor, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    const TestSocket closer{descriptor};
    throw std::runtime_error("cannot connect");
  }
  return TestSocket{descriptor};
}

bool TestSocket::accept_tls(const TestCertificate& certificate) {
  std::signal(SIGPIPE, SIG_IGN);
  tls_ = certificate.create_server_session();
  SSL_set_fd(tls_.get(), descriptor_);
  return SSL_accept(tls_.get()) == 1;
}

std::string TestSocket::get_server_name() const {
  const char* name = SSL_get_servername(tls_.get(), TLSEXT_NAMETYPE_host_name);
  return name == nullptr ? "" : name;
}

bool TestSocket::write(std::string_view bytes) {
  const ssize_t written = tls_ ? SSL_write(tls_.get(), bytes.data(), static_cast<int>(bytes.size()))
                               : send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  return written == std::ssize(bytes);
}

void TestSocket::write_slowly(std::string_view bytes, std::size_t first_size, std::size_t later_size) {
  for (std::size_t size = first_size; !bytes.empty(); size = later_size) {
    write(bytes.substr(0, size));
    bytes.remove_prefix(std::min(size, bytes.size()));
    std::this_thread::sleep_for(1ms);
  }
}

bool TestSocket::read_more() {
  std::array<char, 65536> buffer;
  const ssize_t size = tls_ ? SSL_read(tls_.get(), buffer.data(), static_cast<int>(buffer.size()))
                            : recv(descriptor_, buffer.data(), buffer.size(), 0);
  if (size <= 0) {
    error_ = size == 0 ? 0 : errno;
    return false;
  }
  unread_.append(buffer.data(), size);
  return true;
}

std::string TestSocket::read_through(std::string_view delimiter) {
  while (unread_.find(delimiter) == std::string::npos) {
    if (!read_more()) {
      return std::exchange(unread_, {});
    }
  }
  return read(unread_.find(delimiter) + delimiter.size());
}

std::string TestSocket::read(std::size_t size) {
  while (unread_.size() < size && read_more()) {
  }
  std::string result = unread_.substr(0, size);
  unread_.erase(0, size);
  return result;
}

std::string TestSocket::read_once() {
  read_more();
  return std::exchange(unread_, {});
}

void TestSocket::close() {
  if (descriptor_ >= 0) {
    ::close(std::exchange(descriptor_, -1));
  }
}

void TestSocket::close_tls() {
  SSL_shutdown(tls_.get());
}

TestListener::TestListener() : descriptor_(socket(AF_INET, SOCK_STREAM, 0)) {
  sockaddr_in address = make_loopback_address(0);
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (descriptor_ < 0 || bind(descriptor_, generic, size) != 0 || listen(descriptor_, 16) != 0) {
    throw std::runtime_error("cannot listen");
  }
  getsockname(descriptor_, generic, &size);
  port_ = ntohs(address.sin_port);
  set_socket_timeouts(descriptor_);
}

TestListener::~TestListener() {
  close(descriptor_);
}

TestSocket TestListener::accept() const {
  return TestSocket{::accept(descriptor_, nullptr, nullptr)};
}

bool TestListener::has_pending_connection() const {
  pollfd poll_entry{.fd = descriptor_, .events = POLLIN};
  return poll(&poll_entry, 1, 0) == 1;
}

std::string make_numbered_text(std::size_t size) {
  std::string text;
  while (text.size() < size) {
    text += std::to_string(text.size()) + std::string(500, '.');
  }
  text.resize(size);
  return text;
}

}  // namespace tsugi::net
