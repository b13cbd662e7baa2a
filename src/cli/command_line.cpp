// The only file that includes CLI11, which is slow to compile.

#include <algorithm>
#include <cstdio>
#include <exception>
#include <memory>
#include <utility>

#include <CLI/CLI.hpp>
#include <fmt/format.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include "cli/commands.hpp"
#include "cli/text_table.hpp"
#include "config/error.hpp"
#include "config/load.hpp"
#include "config/suggest.hpp"
#include "core/text.hpp"
#include "core/units.hpp"

namespace tsugi::cli {
namespace {

/// Older CLI11 reads a path only up to its first space.
CLI::Option* add_path_option(CLI::App& command, const std::string& name, std::filesystem::path& path,
                             const std::string& help) {
  const auto setter = [name, &path](const std::string& text) {
    if (text.empty()) {
      throw CLI::ValidationError(name, "the path is empty");
    }
    path = text;
  };
  return command.add_option_function<std::string>(name, setter, help)->type_name("FILE");
}

/// Adds a repeatable option that takes one value per occurrence.
CLI::Option* add_list_option(CLI::App& command, const std::string& name, std::vector<std::string>& values,
                             const std::string& help) {
  return command.add_option(name, values, help)->allow_extra_args(false);
}

void add_location_options(CLI::App& command, LedgerLocation& location) {
  add_path_option(command, "--config", location.config,
                  "Settings that give the ledger's place and the time zone");
  const auto setter = [&location](const std::vector<std::string>& paths) {
    location.stores.assign(paths.begin(), paths.end());
  };
  command
      .add_option_function<std::vector<std::string>>("--store", setter,
                                                     "A ledger's file; repeat it to read several as one")
      ->type_name("FILE")
      ->allow_extra_args(false);
}

void define_command(CLI::App& command, InitOptions& options) {
  command.description("Write a commented settings file to start from");
  add_path_option(command, "file", options.file, "Where to write it; default: tsugi.toml");
}

void define_command(CLI::App& command, ServeOptions& options) {
  command.description("Run the gateway in the foreground");
  add_path_option(command, "--config", options.config,
                  "Settings; with none, calls go to OpenAI and Anthropic");
}

void define_command(CLI::App& command, CheckOptions& options) {
  command.description("Check a settings file, and show what it resolves to");
  add_path_option(command, "--config", options.config, "The settings to check")->required();
}

void define_command(CLI::App& command, ModelsOptions& options) {
  command.description("List the built-in catalog of models");
  command.add_option("filter", options.filter, "Only models whose name or id holds this text");
  add_path_option(command, "--config", options.config, "Only the models that these settings can serve");
  command.add_flag("--json", options.json, "Print every fact, one JSON object a line");
}

void define_command(CLI::App& command, ClassifyOptions& options) {
  command.description("Classify recorded responses, one JSON object a line");
  add_path_option(command, "input", options.input, "JSON Lines; default: standard input");
  add_path_option(command, "--config", options.config, "Settings with rules of your own");
}

void define_command(CLI::App& command, LedgerOptions& options) {
  command.description("Add up, list or export the ledger's attempts");
  add_location_options(command, options.location);
  command.add_option("--since", options.since, "From this day, time or age")->type_name("WHEN");
  command.add_option("--until", options.until, "To the end of this day, or before this time or age")
      ->type_name("WHEN");
  add_list_option(command, "--model", options.models, "Only calls to this model");
  add_list_option(command, "--key", options.keys, "Only calls under the client key of this name");
  add_list_option(command, "--session", options.sessions, "Only calls in this session");
  add_list_option(command, "--class", options.classes, "Only attempts of this class");
  CLI::Option* by = add_list_option(command, "--by", options.group_by,
                                    "Group by any of day,model,deployment,key,session,class")
                        ->delimiter(',');
  command.add_flag("--rows", options.rows, "List the attempts in a table")->excludes(by);
  command.add_flag("--json", options.json, "Print one JSON object an attempt, or a group")
      ->excludes(command.add_flag("--csv", options.csv, "Print one line of CSV an attempt, or a group"));
}

void define_command(CLI::App& command, ExplainOptions& options) {
  command.description("Show one request's attempts, step by step");
  command.add_option("id", options.id, "The reply's x-tsugi-request-id header")->required();
  add_location_options(command, options.location);
  command.add_flag("--json", options.json, "Print the attempts, one JSON object a line");
}

void define_command(CLI::App& command, SpendOptions& options) {
  command.description("Show today's spend, or stop or resume all spending");
  command.add_option("action", options.action, "Stop or resume spending on every node")
      ->check(CLI::IsMember({"stop", "resume"}));
  add_path_option(command, "--config", options.config, "Settings that say where the store is");
  command.add_flag("--json", options.json, "Print the totals as JSON");
}

void define_command(CLI::App& command, PurgeOptions& options) {
  command.description("Erase the stored replies and summaries");
  add_path_option(command, "--config", options.config, "Settings that say where the store is");
}

void define_command(CLI::App& command, MockOptions& options) {
  command.description("Run a provider that fails as you script it");
  command.add_option("--listen", options.listen, "Where to listen")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  add_path_option(command, "--script", options.script, "Faults in a TOML file");
  add_list_option(command, "--fault", options.faults, "A fault to serve; repeat it for more")
      ->type_name("FAULT");
  const auto token_count = CLI::Range(std::int64_t{1}, max_token_count.count()).description("");
  command.add_option("--window", options.window, "The context window, in tokens")->check(token_count);
  command.add_option("--max-output", options.max_output, "The largest output budget")->check(token_count);
  command
      .add_option("--latency", options.latency,
                  "The time to the first output: 150ms, or a range as 100ms,200ms")
      ->delimiter(',')
      ->type_name("MIN[,MAX]");
}

void define_command(CLI::App& command, DemoOptions& options) {
  command.add_flag("--ui", options.ui, "Keep faulty traffic flowing, and serve the dashboard");
  command.description("Show each repair on real calls, with no key and no network");
}

void define_command(CLI::App& command, SimulateOptions& options) {
  command.description("Run the recovery policy on a virtual clock");
  command.add_option("scenario", options.scenario, "A built-in scenario's name, or a file")->required();
  command.add_option("--policy", options.policy, "Run only this policy")
      ->check(CLI::IsMember({"classify", "blind"}));
  command.add_flag("--json", options.json, "Print the result as JSON");
}

template <class Options>
void add_command(CLI::App& app, const std::string& name, int& exit_code) {
  const auto options = std::make_shared<Options>();
  CLI::App& command = *app.add_subcommand(name);
  command.footer(format_help_footer(name));
  define_command(command, *options);
  command.callback([options, &exit_code] { exit_code = run_command(*options); });
}

void reject_unknown_command(CLI::App& app, std::string_view argument) {
  std::vector<std::string_view> names;
  for (const CLI::App* command : app.get_subcommands({})) {
    names.emplace_back(command->get_name());
  }
  if (!argument.starts_with('-') && std::ranges::count(names, argument) == 0) {
    throw UsageError(
        fmt::format("\"{}\" is not a command{}", argument, config::format_suggestion(argument, names)));
  }
}

/// Standard output is reserved for the command's result, which a program may parse.
void log_to_standard_error() {
  const bool no_color = !config::get_process_env("NO_COLOR").value_or("").empty();
  spdlog::set_default_logger(
      spdlog::stderr_color_mt("tsugi", no_color ? spdlog::color_mode::never : spdlog::color_mode::automatic));
  spdlog::set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %^%l%$ %v", spdlog::pattern_time_type::utc);
}

int parse_and_run(int argc, const char* const* argv) {
  CLI::App app("An LLM gateway that repairs failed calls by their cause.", "tsugi");
  app.set_version_flag("--version", "tsugi " TSUGI_VERSION);
  app.require_subcommand(1);
  app.footer(format_help_footer(""));
  int exit_code = exit_ok;
  add_command<ServeOptions>(app, "serve", exit_code);
  add_command<DemoOptions>(app, "demo", exit_code);
  add_command<MockOptions>(app, "mock", exit_code);
  add_command<InitOptions>(app, "init", exit_code);
  add_command<CheckOptions>(app, "check", exit_code);
  add_command<ModelsOptions>(app, "models", exit_code);
  add_command<ClassifyOptions>(app, "classify", exit_code);
  add_command<SimulateOptions>(app, "simulate", exit_code);
  add_command<LedgerOptions>(app, "ledger", exit_code);
  add_command<ExplainOptions>(app, "explain", exit_code);
  add_command<SpendOptions>(app, "spend", exit_code);
  add_command<PurgeOptions>(app, "purge", exit_code);
  if (argc < 2) {
    fmt::print(stderr, "{}", app.help());
    return exit_bad_input;
  }
  reject_unknown_command(app, argv[1]);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& success) {
    return app.exit(success);
  } catch (const CLI::ParseError& error) {
    throw UsageError(fmt::format("{}\nRun with --help for more.", error.what()));
  }
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    throw std::runtime_error("cannot write to standard output");
  }
  return exit_code;
}

int print_error(std::string_view prefix, const std::exception& error, int exit_code) {
  for (const std::string_view line : split(error.what(), '\n')) {
    std::fputs(fmt::format("{}{}\n", std::exchange(prefix, ""), escape_for_terminal(line)).c_str(), stderr);
  }
  return exit_code;
}

}  // namespace

int run_command_line(int argc, const char* const* argv) {
  try {
    log_to_standard_error();
    return parse_and_run(argc, argv);
  } catch (const config::SettingsError& error) {
    return print_error("", error, exit_bad_input);
  } catch (const UsageError& error) {
    return print_error("tsugi: ", error, exit_bad_input);
  } catch (const std::exception& error) {
    return print_error("tsugi: ", error, exit_failed);
  }
}

}  // namespace tsugi::cli
