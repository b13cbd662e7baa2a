#pragma once

#include <string>
#include <vector>

#include <sys/types.h>

#include "core/endpoint.hpp"
#include "store/contract.hpp"

namespace tsugi::store {

/// A real `redis-server` on a free loopback port.
class RedisServer final : public Backend {
 public:
  RedisServer();
  RedisServer(const RedisServer&) = delete;
  RedisServer& operator=(const RedisServer&) = delete;
  ~RedisServer() override;

  OpenStores open(bool admits_calls) override { return open_node("first", admits_calls); }
  /// Each `name` has a separate checkpoint file.
  OpenStores open_node(const std::string& name, bool admits_calls = true) const;

  /// Starts with the data of the last SAVE.
  void start();
  void kill();
  void send_signal(int signal_number) const;
  /// Runs `redis-cli`. Returns false if `command` failed.
  bool run_command(std::vector<std::string> command) const;

  RedisAddress address;

 private:
  ScopedTempDirectory directory_;
  pid_t pid_ = 0;
};

}  // namespace tsugi::store
