#include <algorithm>
#include <fstream>

#include <re2/re2.h>
#include <sched.h>

#include "config/address.hpp"
#include "config/sections.hpp"
#include "core/text.hpp"

namespace tsugi::config {
namespace {

constexpr int max_threads = 1024;

/// The CPU count of the affinity mask, capped by the cgroup CPU quota.
int count_usable_cores() {
  cpu_set_t affinity;
  const int cores = sched_getaffinity(0, sizeof affinity, &affinity) == 0 ? CPU_COUNT(&affinity) : 1;
  std::int64_t quota = 0;
  std::int64_t period = 0;
  // With no quota the first word is "max".
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
    return static_cast<int>(std::clamp<std::int64_t>((quota + period - 1) / period, 1, cores));
  }
  return cores;
}

void read_allowed_hosts(const Table& table, ServerSettings& server) {
  for (const std::string& text : table.get_strings("allowed_hosts").value_or(std::vector<std::string>{})) {
    const std::string host = to_lower(text);
    if (RE2::FullMatch(host, R"([-\w.]+|\[[0-9a-f:.]+\])")) {
      server.allowed_hosts.push_back(host);
    } else {
      table.add_error("allowed_hosts",
                      R"(must list names such as "llm.internal", with no scheme, port or wildcard)");
    }
  }
}

void read_listener_limits(const Table& table, ListenerLimits& limits) {
  assign(limits.max_connections, table.get_int("max_connections", 1, 10'000'000));
  if (const auto mebibytes = table.get_int("max_buffered_mb", 1, 1'000'000)) {
    limits.max_buffered_bytes = static_cast<std::size_t>(*mebibytes) << 20U;
  }
  assign(limits.receive_timeout, table.get_duration("receive_timeout"));
  assign(limits.send_timeout, table.get_duration("send_timeout"));
}

}  // namespace

void read_server(const Table& root, Settings& settings) {
  const Table table = root.get_table("server");
  ServerSettings& server = settings.server;
  if (const auto listen = table.get_string("listen")) {
    if (const auto address = parse_listen_address(*listen)) {
      server.host = address->host;
      server.port = address->port;
      server.on_loopback = is_loopback(address->host);
    } else {
      table.add_error("listen",
                      R"(must be an IP address or localhost, and a port: "127.0.0.1:8787", "[::1]:8787")");
    }
  }
  read_allowed_hosts(table, server);
  server.threads = table.get_int("threads", 1, max_threads).value_or(count_usable_cores());
  assign(server.keep_alive, table.get_duration("keep_alive"));
  assign(server.shutdown_grace, table.get_duration("shutdown_grace", Duration::zero()));
  assign(server.log_format, table.get_enum<LogFormat>("log_format"));
  read_listener_limits(table, server.limits);
}

}  // namespace tsugi::config
