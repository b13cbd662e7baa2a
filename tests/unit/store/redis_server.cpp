#include "store/redis_server.hpp"

#include <csignal>
#include <stdexcept>
#include <thread>

#include <fcntl.h>
#include <netinet/in.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "store/redis/redis_store.hpp"

namespace tsugi::store {
namespace {

std::uint16_t find_free_port() {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  const int probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (probe < 0 || bind(probe, generic, size) != 0 || getsockname(probe, generic, &size) != 0) {
    throw std::runtime_error("no loopback port is free");
  }
  close(probe);
  return ntohs(address.sin_port);
}

/// Runs `command` with an empty environment and discards its output.
pid_t spawn_process(std::vector<std::string> command) {
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(), [](std::string& argument) { return argument.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const int output : {STDOUT_FILENO, STDERR_FILENO}) {
    posix_spawn_file_actions_addopen(&actions, output, "/dev/null", O_WRONLY, 0);
  }
  pid_t pid = 0;
  const int error = posix_spawnp(&pid, arguments[0], &actions, nullptr, arguments.data(), &arguments.back());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    throw std::runtime_error("cannot run " + command[0]);
  }
  return pid;
}

}  // namespace

RedisServer::RedisServer() {
  address.origin.host = "127.0.0.1";
  address.origin.port = find_free_port();
  start();
}

RedisServer::~RedisServer() {
  kill();
}

OpenStores RedisServer::open_node(const std::string& name, bool admits_calls) const {
  const auto redis = open_redis(address, directory_.path / name, admits_calls);
  return {.spend = redis, .records = redis};
}

void RedisServer::start() {
  pid_ =
      spawn_process({"redis-server", "--bind", address.origin.host, "--port",
                     std::to_string(address.origin.port), "--dir", directory_.path.string(), "--save", ""});
  for (int attempt = 0; !run_command({"DBSIZE"}); ++attempt) {
    if (attempt == 1000) {
      kill();
      throw std::runtime_error("redis-server did not start");
    }
    std::this_thread::sleep_for(Duration{10});
  }
}

void RedisServer::kill() {
  send_signal(SIGKILL);
  if (pid_ != 0) {
    waitpid(std::exchange(pid_, 0), nullptr, 0);
  }
}

void RedisServer::send_signal(int signal_number) const {
  if (pid_ != 0) {
    ::kill(pid_, signal_number);
  }
}

bool RedisServer::run_command(std::vector<std::string> command) const {
  command.insert(command.begin(),
                 {"redis-cli", "-e", "-h", address.origin.host, "-p", std::to_string(address.origin.port)});
  int status = 1;
  waitpid(spawn_process(std::move(command)), &status, 0);
  return status == 0;
}

}  // namespace tsugi::store
