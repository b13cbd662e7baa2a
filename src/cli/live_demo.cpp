#include <cstdio>
#include <random>
#include <thread>
#include <vector>

#include <fmt/format.h>

#include "cli/commands.hpp"
#include "config/load.hpp"
#include "gateway/gateway.hpp"
#include "net/signals.hpp"
#include "sim/demo_cases.hpp"
#include "sim/mock_provider.hpp"

namespace tsugi::cli {
namespace {

constexpr std::string_view live_demo_script = R"(
answer_tokens = 60

[models.atlas]
pace = "3ms"
window = 8_000
fault_rate = 0.16
random_faults = ["overloaded", "overloaded", "rate_limited:400ms", "cut@20", "output_truncated"]

[models.birch]
faults = ["ok*40", "server_error*14", "ok*120", "overloaded*12"]
fault_rate = 0.1
random_faults = ["server_error", "reset", "rate_limited:300ms", "overloaded*8"]

[models.cedar]
fault_rate = 0.08
random_faults = ["overloaded", "invalid_request", "content_blocked"]
)";

constexpr std::string_view live_demo_settings = R"(
server = {{ listen = "127.0.0.1:0", threads = 1, operator_key_env = "DEMO_KEY" }}
store.path = "tsugi.db"
recovery.backoff = "150ms"
breaker.cooldown = "4s"
spend.daily_limit_usd = 50
session_opening = {{ model = "dune", calls = 2 }}

[providers]
chat = {{ dialect = "chat", base_url = "http://127.0.0.1:{0}/v1", keyless = true }}
messages = {{ dialect = "messages", base_url = "http://127.0.0.1:{0}", keyless = true }}

[models]
atlas = {{ provider = "messages", price = {{ input = 3, output = 15 }}, fallbacks = ["cedar"], summarizer = "dune" }}
birch = {{ provider = "chat", price = {{ input = 2, output = 12 }}, fallbacks = ["cedar"] }}
cedar = {{ provider = "chat", price = {{ input = 1, output = 5 }} }}
dune = {{ provider = "chat", price = {{ input = 0.5, output = 2 }} }}
)";

/// Each entry is a caller that repeats its request.
constexpr auto live_demo_callers = std::to_array<sim::DemoCase>({
    {.model = "atlas", .messages = 3, .streamed = true},
    {.model = "atlas", .messages = 5},
    {.dialect = Dialect::chat, .model = "birch", .messages = 3},
    {.dialect = Dialect::chat, .model = "birch", .streamed = true},
    {.dialect = Dialect::chat, .model = "cedar"},
});

void generate_traffic(const std::stop_token& stop, std::uint16_t port, std::size_t caller_index) {
  constexpr int calls_per_session = 30;
  constexpr int long_history_messages = 35;
  std::minstd_rand random{std::random_device{}()};
  std::uniform_int_distribution delay_ms(100, 900);
  for (int call_index = 0; !stop.stop_requested(); ++call_index) {
    sim::DemoCase demo = live_demo_callers.at(caller_index);
    if (call_index % calls_per_session == calls_per_session / 2) {
      demo.messages = long_history_messages;
    }
    sim::LocalRequest request = sim::make_demo_request(demo);
    request.headers.add("x-session-id",
                        fmt::format("agent-{}-{}", caller_index + 1, (call_index / calls_per_session) + 1));
    sim::send_local_request(port, request);
    std::this_thread::sleep_for(Duration{delay_ms(random)});
  }
}

std::string generate_random_key() {
  std::random_device source;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", source(), source(), source(), source());
}

}  // namespace

void run_live_demo(const std::filesystem::path& directory) {
  net::block_signals();
  sim::MockProvider provider{sim::parse_script(live_demo_script, "demo")};
  const net::Server mock({.host = "127.0.0.1"}, provider);
  const std::string key = generate_random_key();
  const config::Environment environment = [&](const std::string& variable) {
    return variable == "DEMO_KEY" ? std::optional{key} : std::nullopt;
  };
  gateway::Gateway gateway(
      config::parse_settings(fmt::format(live_demo_settings, mock.get_port()), directory, environment));

  std::vector<std::jthread> threads;
  threads.reserve(live_demo_callers.size());
  for (std::size_t caller_index = 0; caller_index < live_demo_callers.size(); ++caller_index) {
    threads.emplace_back(generate_traffic, gateway.get_port(), caller_index);
  }
  fmt::print(
      "Calls are going through tsugi to a faulty mock provider. The models and prices are made up.\n\n"
      "  http://127.0.0.1:{}/ui#key={}\n\nOpen that address. Ctrl-C ends the demo.\n",
      gateway.get_port(), key);
  static_cast<void>(std::fflush(stdout));
  net::wait_for_signal();
  for (std::jthread& thread : threads) {
    thread.request_stop();
  }
  threads.clear();
  gateway.shutdown();
}

}  // namespace tsugi::cli
