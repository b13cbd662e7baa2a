#include "net/server.hpp"

#include <algorithm>
#include <cerrno>
#include <future>
#include <optional>
#include <stdexcept>
#include <thread>
#include <vector>

#include <boost/asio/ip/tcp.hpp>
#include <fmt/format.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include "net/connection.hpp"
#include "net/loop.hpp"

namespace tsugi::net {
namespace {

using boost::asio::ip::tcp;
using Acceptor = boost::asio::basic_socket_acceptor<tcp, Executor>;

constexpr int max_accepts_per_iteration = 64;
constexpr auto accept_retry_delay = std::chrono::milliseconds{50};
constexpr auto warning_interval = std::chrono::seconds{10};
/// Time that cancelled handlers get to finish before they are destroyed.
constexpr auto unwind_timeout = std::chrono::seconds{2};

/// One thread, with its loop and its connections.
class Worker {
 public:
  explicit Worker(ServerState& state) : state_(state) {}

  ~Worker() {
    loop_.stop();
    join();
  }

  Loop& get_loop() { return loop_; }

  void start() {
    thread_ = std::thread{[this] { loop_.run(); }};
  }

  void join() {
    if (thread_.joinable()) {
      thread_.join();
    }
  }

  void add_connection(int descriptor, const Certificate& certificate) {
    auto connection = std::make_unique<Connection>(Stream{descriptor}, state_, draining_);
    connections_.push_back(*connection);
    loop_.spawn(serve(std::move(connection), certificate));
  }

  void drain() {
    draining_ = true;
    std::ranges::for_each(connections_, &Connection::begin_drain);
  }

  void begin_shutdown(Duration grace_period) {
    shutting_down_ = true;
    drain();
    timer_.set(Clock::now() + grace_period, [this] {
      std::ranges::for_each(connections_, &Connection::abort);
      loop_.get_shutdown_token().request();
      timer_.set(Clock::now() + unwind_timeout, [this] { loop_.stop(); });
    });
    stop_if_done();
  }

 private:
  Task<> serve(std::unique_ptr<Connection> connection, Certificate certificate) {
    co_await connection->run(std::move(certificate));
    connection.reset();
    stop_if_done();
  }

  void stop_if_done() {
    if (shutting_down_ && connections_.empty()) {
      // Posted, so that work queued by the last handler runs first.
      loop_.post([this] { loop_.stop(); });
    }
  }

  ServerState& state_;
  boost::intrusive::list<Connection, boost::intrusive::constant_time_size<false>> connections_;
  Loop loop_;
  DeadlineTimer timer_;
  std::thread thread_;
  bool draining_ = false;
  bool shutting_down_ = false;
};

/// Without SO_REUSEPORT, which would let a second process share the port unnoticed.
Acceptor open_acceptor(const ServerOptions& options, const Executor& executor) {
  try {
    tcp::resolver resolver{executor};
    const auto endpoints = resolver.resolve(options.host, std::to_string(options.port),
                                            tcp::resolver::passive | tcp::resolver::numeric_service);
    // Prefers IPv4 if the host has both address families, since more clients can reach it.
    const auto v4 = std::find_if(endpoints.begin(), endpoints.end(),
                                 [](const auto& entry) { return entry.endpoint().address().is_v4(); });
    Acceptor acceptor{executor, (v4 == endpoints.end() ? endpoints.begin() : v4)->endpoint()};
    acceptor.non_blocking(true);
    return acceptor;
  } catch (const boost::system::system_error& error) {
    throw std::runtime_error(
        fmt::format("cannot listen on {}:{}: {}", options.host, options.port, error.code().message()));
  }
}

}  // namespace

/// Accepts on the first worker's loop, and distributes connections round-robin.
class Server::Listener {
 public:
  Listener(ServerOptions options, Service& service)
      : options_(std::move(options)), state_{options_, service} {
    for (int count = 0; count < std::max(options_.threads, 1); ++count) {
      workers_.push_back(std::make_unique<Worker>(state_));
    }
    acceptor_.emplace(open_acceptor(options_, workers_[0]->get_loop().get_executor()));
    port_ = acceptor_->local_endpoint().port();
    std::ranges::for_each(workers_, &Worker::start);
    workers_[0]->get_loop().post([this] { wait_for_connections(); });
  }

  std::uint16_t get_port() const { return port_; }
  bool is_idle() const { return state_.connection_quota.used == 0; }

  void set_certificate(Certificate certificate) {
    workers_[0]->get_loop().post([this, next = std::move(certificate)] { options_.certificate = next; });
  }

  /// Returns once no worker admits new connections.
  void drain() {
    for (const auto& worker : workers_) {
      const auto done = std::make_shared<std::promise<void>>();
      const std::future<void> future = done->get_future();
      worker->get_loop().post([&target = *worker, done] {
        target.drain();
        done->set_value();
      });
      future.wait();
    }
  }

  void shutdown(Duration grace_period) {
    if (workers_.empty()) {
      return;
    }
    // Posted from the accepting thread, so that each worker receives it after its last connection.
    workers_[0]->get_loop().post([this, grace_period] {
      retry_timer_.reset();
      acceptor_.reset();
      for (const auto& worker : workers_) {
        worker->get_loop().post([&target = *worker, grace_period] { target.begin_shutdown(grace_period); });
      }
    });
    std::ranges::for_each(workers_, &Worker::join);
    workers_.clear();
  }

 private:
  void wait_for_connections() {
    acceptor_->async_wait(Acceptor::wait_read, [this](const boost::system::error_code&) {
      if (acceptor_) {
        accept();
      }
    });
  }

  void accept() {
    for (int count = 0; count < max_accepts_per_iteration; ++count) {
      const int descriptor = ::accept4(acceptor_->native_handle(), nullptr, nullptr, SOCK_CLOEXEC);
      if (descriptor >= 0) {
        Worker& worker = *workers_[accepted_count_++ % workers_.size()];
        worker.get_loop().post([&worker, descriptor, certificate = options_.certificate] {
          worker.add_connection(descriptor, certificate);
        });
      } else if (errno == EAGAIN) {
        break;
      } else if (errno != ECONNABORTED) {
        schedule_accept_retry(errno);
        return;
      }
    }
    wait_for_connections();
  }

  /// The connection stays in the backlog, so an immediate retry would busy-loop.
  void schedule_accept_retry(int error) {
    const Deadline now = Clock::now();
    if (now >= next_warning_) {
      next_warning_ = now + warning_interval;
      spdlog::warn("cannot accept connections: {}", describe_errno(error));
    }
    retry_timer_.emplace().set(now + accept_retry_delay, [this] { accept(); });
  }

  /// Only the accepting thread uses its certificate.
  ServerOptions options_;
  ServerState state_;
  std::vector<std::unique_ptr<Worker>> workers_;
  std::optional<Acceptor> acceptor_;
  std::optional<DeadlineTimer> retry_timer_;
  Deadline next_warning_;
  std::size_t accepted_count_ = 0;
  std::uint16_t port_ = 0;
};

Server::Server(ServerOptions options, Service& service)
    : listener_(std::make_unique<Listener>(std::move(options), service)) {}

// NOLINTNEXTLINE(bugprone-exception-escape): only an allocation failure can throw here.
Server::~Server() {
  shutdown(Duration::zero());
}

std::uint16_t Server::get_port() const {
  return listener_->get_port();
}

void Server::set_certificate(Certificate certificate) {
  listener_->set_certificate(std::move(certificate));
}

void Server::drain() {
  listener_->drain();
}

bool Server::is_idle() const {
  return listener_->is_idle();
}

void Server::shutdown(Duration grace_period) {
  listener_->shutdown(grace_period);
}

std::size_t raise_descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{.rlim_cur = limit.rlim_max, .rlim_max = limit.rlim_max};
  return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}

}  // namespace tsugi::net
