#include <fmt/format.h>

#include "cli/commands.hpp"
#include "config/address.hpp"
#include "net/signals.hpp"
#include "sim/mock_provider.hpp"

namespace tsugi::cli {
namespace {

std::optional<Tokens> to_tokens(std::optional<std::int64_t> count) {
  return count ? std::optional{Tokens{*count}} : std::nullopt;
}

std::optional<sim::LatencyRange> parse_latency_option(const std::vector<std::string>& texts) {
  try {
    return texts.empty() ? std::nullopt : std::optional{sim::parse_latency_range(texts)};
  } catch (const std::invalid_argument& error) {
    throw UsageError(fmt::format("--latency: {}", error.what()));
  }
}

sim::Script read_script(const MockOptions& options) {
  const std::string text = options.script.empty() ? "" : config::read_text_file(options.script);
  sim::Script script =
      sim::parse_script(text, options.script.string(), to_tokens(options.window),
                        to_tokens(options.max_output), parse_latency_option(options.latency));
  // The `--fault` values precede the script's top-level faults.
  auto& faults = script.defaults.faults.sequence;
  for (auto fault = options.faults.rbegin(); fault != options.faults.rend(); ++fault) {
    try {
      faults.push_front(sim::parse_fault(*fault));
    } catch (const std::invalid_argument& error) {
      throw UsageError(error.what());
    }
  }
  return script;
}

}  // namespace

int run_command(const MockOptions& options) {
  const auto address = config::parse_listen_address(options.listen);
  if (!address) {
    throw UsageError(
        fmt::format("--listen takes HOST:PORT, such as 127.0.0.1:8788, not \"{}\"", options.listen));
  }
  sim::MockProvider provider(read_script(options));
  net::block_signals();
  const net::Server server({.host = address->host, .port = address->port}, provider);
  fmt::print(stderr, "listening on http://{}\n", config::format_host_port(address->host, server.get_port()));
  net::wait_for_signal();
  return exit_ok;
}

}  // namespace tsugi::cli
