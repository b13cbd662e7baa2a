#pragma once

#include <cstdint>
#include <future>
#include <memory>
#include <string>
#include <string_view>
#include <thread>

#include "net/loop.hpp"
#include "net/tls.hpp"

struct ssl_ctx_st;

namespace tsugi::net {

using namespace std::chrono_literals;

/// A loop on its own thread, so that the test thread can act as the peer with blocking calls.
class LoopThread {
 public:
  ~LoopThread() {
    loop_.stop();
    thread_.join();
  }

  Loop& get_loop() { return loop_; }

  template <class T>
  std::future<T> start(Task<T> task) {
    std::promise<T> promise;
    std::future<T> future = promise.get_future();
    loop_.spawn(fulfill_promise(std::move(task), std::move(promise)));
    return future;
  }

 private:
  template <class T>
  static Task<> fulfill_promise(Task<T> task, std::promise<T> promise) {
    promise.set_value(co_await std::move(task));
  }

  Loop loop_;
  std::thread thread_{[this] { loop_.run(); }};
};

/// A self-signed certificate in a temporary file, and a server context that presents it.
class TestCertificate {
 public:
  /// `names` is as in "DNS:localhost,IP:127.0.0.1".
  explicit TestCertificate(const std::string& names, long validity_seconds = 3600);
  ~TestCertificate();

  const std::string& get_file() const { return file_; }
  TlsSession create_server_session() const;

 private:
  std::string file_;
  std::shared_ptr<ssl_ctx_st> context_;
};

/// One end of a loopback connection. Calls block, with a 10 s timeout.
class TestSocket {
 public:
  explicit TestSocket(int descriptor);
  TestSocket(TestSocket&& other) noexcept;
  ~TestSocket() { close(); }

  static TestSocket connect_to(std::uint16_t port);

  bool accept_tls(const TestCertificate& certificate);
  std::string get_server_name() const;

  bool write(std::string_view bytes);
  /// Sleeps after each chunk, so that the peer reads it separately.
  void write_slowly(std::string_view bytes, std::size_t first_size, std::size_t later_size);
  /// Reads through `delimiter`, or returns all received bytes if the connection ends first.
  std::string read_through(std::string_view delimiter);
  std::string read(std::size_t size);
  std::string read_to_end() { return read(std::string::npos); }
  /// One read, which under TLS is one record.
  std::string read_once();
  bool was_reset() const { return error_ == ECONNRESET; }
  bool was_closed() const { return error_ == 0; }
  void close();
  void close_tls();

 private:
  bool read_more();

  int descriptor_;
  TlsSession tls_;
  std::string unread_;
  int error_ = -1;
};

/// A listening socket on a free loopback port.
class TestListener {
 public:
  TestListener();
  ~TestListener();

  std::uint16_t get_port() const { return port_; }
  TestSocket accept() const;
  bool has_pending_connection() const;

 private:
  int descriptor_;
  std::uint16_t port_ = 0;
};

/// Text with embedded offsets, so that lost, duplicated or reordered bytes are detectable.
std::string make_numbered_text(std::size_t size);

}  // namespace tsugi::net
