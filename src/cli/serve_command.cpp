#include <csignal>
#include <exception>

#include <spdlog/spdlog.h>

#include "cli/commands.hpp"
#include "cli/text_table.hpp"
#include "config/address.hpp"
#include "config/load.hpp"
#include "core/text.hpp"
#include "gateway/gateway.hpp"
#include "net/signals.hpp"
#include "report/log_format.hpp"

namespace tsugi::cli {
namespace {

using SettingsSnapshot = std::shared_ptr<const config::Settings>;

constexpr Duration drain_poll_interval{10};

SettingsSnapshot read_settings(const ServeOptions& options) {
  return options.config.empty() ? config::make_default_settings(config::get_process_env)
                                : config::load_settings(options.config, config::get_process_env);
}

void reload_settings(const ServeOptions& options, gateway::Gateway& gateway, SettingsSnapshot& settings) {
  try {
    SettingsSnapshot next = read_settings(options);
    gateway.reload(next);
    settings = std::move(next);
    spdlog::info("reloaded the settings");
  } catch (const std::exception& error) {
    for (const std::string_view line : split(error.what(), '\n')) {
      spdlog::error("cannot reload; keeping the previous settings: {}", escape_for_terminal(line));
    }
  }
}

void wait_for_open_requests(const gateway::Gateway& gateway, Duration grace_period) {
  const auto deadline = std::chrono::steady_clock::now() + grace_period;
  while (!gateway.is_idle()) {
    const std::optional<int> signal = net::wait_for_signal(drain_poll_interval);
    const bool interrupted = signal && signal != SIGHUP;
    if (interrupted || std::chrono::steady_clock::now() >= deadline) {
      spdlog::warn("aborting open requests: {}",
                   interrupted ? "a second signal arrived" : "the grace period expired");
      return;
    }
  }
}

}  // namespace

int run_command(const ServeOptions& options) {
  SettingsSnapshot settings = read_settings(options);
  if (settings->server.log_format == config::LogFormat::json) {
    report::enable_json_logging();
  }

  net::block_signals();
  gateway::Gateway gateway(settings);
  spdlog::info("listening on {}://{}", settings->server.tls_cert.empty() ? "http" : "https",
               config::format_host_port(settings->server.host, gateway.get_port()));
  spdlog::info("the ledger is {}", escape_for_terminal(settings->store.path.string()));

  int signal = net::wait_for_signal();
  for (; signal == SIGHUP; signal = net::wait_for_signal()) {
    reload_settings(options, gateway, settings);
  }
  gateway.drain();
  spdlog::info("stopping on signal {} once open requests end; a second signal aborts them", signal);
  wait_for_open_requests(gateway, settings->server.shutdown_grace);
  gateway.shutdown();
  return exit_ok;
}

}  // namespace tsugi::cli
