#include <array>
#include <utility>

#include <fmt/format.h>

#include "cli/commands.hpp"

namespace tsugi::cli {
namespace {

struct Example {
  std::string_view command;
  std::string_view arguments;
  std::string_view purpose;
};

constexpr auto examples = std::to_array<Example>({
    {"demo", "", "Watch each repair, with no key and no network"},
    {"init", "", "Write tsugi.toml"},
    {"init", "staging.toml", "Write another file"},
    {"check", "--config tsugi.toml", "Find mistakes before serving"},
    {"serve", "--config tsugi.toml", "Serve the models in a settings file"},
    {"serve", "", "Serve on 127.0.0.1:8787 with callers' keys"},
    {"models", "claude", "Show built-in windows and prices"},
    {"models", "--config tsugi.toml --json", "Export the models that you can serve"},
    {"mock", "--fault rate_limited", "Refuse one call, and then answer"},
    {"mock", "--window 8000", "Refuse histories that are too long"},
    {"classify", "responses.jsonl", "Give each recorded response its class"},
    {"classify", "--config tsugi.toml", "Try your own rules on standard input"},
    {"simulate", "overflow", "Compare repairing with blind retries"},
    {"simulate", "herd --json", "Put many clients through an outage"},
    {"ledger", "--config tsugi.toml", "Show totals by model"},
    {"ledger", "--since 7d --by day,model", "Show a week, day by day"},
    {"ledger", "--class overloaded --rows", "List the attempts of one class"},
    {"ledger", "--until 2026-03-31 --by key --csv", "Export for a spreadsheet"},
    {"ledger", "--store a.db --store b.db", "Read two nodes as one"},
    {"explain", "req_00064bf31a5c2e10a41f", "Show what was done for a request"},
    {"spend", "--config tsugi.toml", "Show today's spend and its limits"},
    {"spend", "stop --config tsugi.toml", "Stop all spending"},
    {"purge", "--config tsugi.toml", "Erase the stored replies and summaries"},
});

constexpr std::string_view classify_input_example = R"(
A line of input:
  {"dialect":"chat","status":429,"headers":{"retry-after":"2"},"body":""}
)";

}  // namespace

std::string format_help_footer(std::string_view command) {
  std::string text = "Examples:\n";
  std::string_view previous;
  for (const Example& example : examples) {
    const bool is_first = std::exchange(previous, example.command) != example.command;
    if (command.empty() ? is_first : example.command == command) {
      text += fmt::format("  tsugi {:41} {}\n", fmt::format("{} {}", example.command, example.arguments),
                          example.purpose);
    }
  }
  return fmt::format(
      "{}{}\nExit codes: 0 fine; 1 failed at run time; 2 bad usage, settings or input; 3 no such request.",
      text, command == "classify" ? classify_input_example : "");
}

}  // namespace tsugi::cli
