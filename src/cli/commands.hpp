#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace tsugi::cli {

inline constexpr int exit_ok = 0;
inline constexpr int exit_failed = 1;
/// Bad usage, settings or input.
inline constexpr int exit_bad_input = 2;
/// The ledger has no such request.
inline constexpr int exit_not_found = 3;

/// Ends a command with its message and `exit_bad_input`, as a `config::SettingsError` does. Any other
/// exception ends it with `exit_failed`.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// An empty path means that the option was not given.

struct ServeOptions {
  std::filesystem::path config;
};

struct InitOptions {
  std::filesystem::path file = "tsugi.toml";
};

struct CheckOptions {
  std::filesystem::path config;
};

struct ModelsOptions {
  std::string filter;
  std::filesystem::path config;
  bool json = false;
};

struct ClassifyOptions {
  std::filesystem::path input;
  std::filesystem::path config;
};

/// The ledger path comes from `stores`, else from `config`, else from the default settings.
struct LedgerLocation {
  std::filesystem::path config;
  std::vector<std::filesystem::path> stores;
};

struct LedgerOptions {
  LedgerLocation location;
  std::optional<std::string> since;
  std::optional<std::string> until;
  std::vector<std::string> models;
  std::vector<std::string> keys;
  std::vector<std::string> sessions;
  std::vector<std::string> classes;
  std::vector<std::string> group_by;
  bool rows = false;
  bool csv = false;
  bool json = false;
};

struct ExplainOptions {
  std::string id;
  LedgerLocation location;
  bool json = false;
};

struct SpendOptions {
  /// "stop", "resume" or empty.
  std::string action;
  std::filesystem::path config;
  bool json = false;
};

struct PurgeOptions {
  std::filesystem::path config;
};

struct MockOptions {
  std::string listen = "127.0.0.1:8788";
  std::filesystem::path script;
  std::vector<std::string> faults;
  std::optional<std::int64_t> window;
  std::optional<std::int64_t> max_output;
  std::vector<std::string> latency;
};

struct DemoOptions {
  bool ui = false;
};

struct SimulateOptions {
  std::string scenario;
  /// "classify" or "blind".
  std::optional<std::string> policy;
  bool json = false;
};

int run_command(const ServeOptions& options);
int run_command(const InitOptions& options);
int run_command(const CheckOptions& options);
int run_command(const ModelsOptions& options);
int run_command(const ClassifyOptions& options);
int run_command(const LedgerOptions& options);
int run_command(const ExplainOptions& options);
int run_command(const SpendOptions& options);
int run_command(const PurgeOptions& options);
int run_command(const MockOptions& options);
int run_command(const DemoOptions& options);
int run_command(const SimulateOptions& options);

/// Sends continuous traffic through a gateway to a faulty mock provider, and prints the dashboard URL.
/// Returns on a signal. The store is created in `directory`.
void run_live_demo(const std::filesystem::path& directory);

/// The examples and exit codes that end `--help`. If `command` is empty, one example per command.
std::string format_help_footer(std::string_view command);

/// Parses the arguments, runs the command, and returns the exit code.
int run_command_line(int argc, const char* const* argv);

}  // namespace tsugi::cli
