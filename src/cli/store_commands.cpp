// Commands that access the store of a running gateway.

#include <future>

#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/model_cells.hpp"
#include "cli/text_table.hpp"
#include "config/address.hpp"
#include "config/load.hpp"
#include "gateway/context/stores.hpp"
#include "gateway/routes/spend_report.hpp"

namespace tsugi::cli {
namespace {

std::shared_ptr<const config::Settings> load_store_settings(const std::filesystem::path& path) {
  if (!path.empty()) {
    return config::load_settings_without_keys(path, config::get_process_env);
  }
  // Without --config, a command must not create an empty store and report success.
  if (auto settings = config::make_default_settings(config::get_process_env);
      std::filesystem::exists(settings->store.path)) {
    return settings;
  }
  throw UsageError("there is no store at the default path; pass the gateway's settings with --config");
}

std::string format_store_name(const config::StoreSettings& store) {
  return store.redis ? config::format_display_url(*store.redis) : escape_for_terminal(store.path.string());
}

/// Blocks until the store responds. `start` receives the completion handler.
template <class Result, class Start>
Result wait_for_store_result(Start start) {
  const auto promise = std::make_shared<std::promise<Result>>();
  std::future<Result> future = promise->get_future();
  start([promise](Result result) { promise->set_value(std::move(result)); });
  return future.get();
}

void print_spend_report(const gateway::SpendReport& report, const std::string& store) {
  using enum TextTable::Align;
  TextTable table({{"key"}, {"spent", right}, {"reserved", right}, {"limit", right}});
  const auto add_row = [&](const std::string& title, const gateway::SpendReport::Line& line) {
    table.add_row(
        {title, to_string(line.balance.spent), to_string(line.balance.reserved), format_limit(line.limit)});
  };
  for (const auto& line : report.keys) {
    add_row(line.key, line);
  }
  add_row("total", report.global);
  fmt::print("{} ({}) in {}\n{}\n\n{}", report.day, report.timezone, store,
             report.stopped ? "Spending is stopped until `tsugi spend resume`."
                            : "Spending is allowed within the limits.",
             table.str());
}

}  // namespace

int run_command(const SpendOptions& options) {
  const auto settings = load_store_settings(options.config);
  const std::string store = format_store_name(settings->store);
  const gateway::Stores stores = gateway::open_stores(*settings, gateway::StoreUser::command);
  const bool has_action = !options.action.empty();
  if (has_action && !wait_for_store_result<bool>([&](auto handler) {
        stores.spend->set_stopped(options.action == "stop", std::move(handler));
      })) {
    throw std::runtime_error(
        fmt::format("{} did not confirm the change, so it may not have been made", store));
  }
  const Day today = settings->spend.calendar.get_day(get_wall_time());
  const auto total = wait_for_store_result<std::optional<admission::DayTotal>>(
      [&](auto handler) { stores.spend->get_total(today, std::move(handler)); });
  if (!total) {
    throw std::runtime_error(fmt::format("{}the spend cannot be read from {}",
                                         has_action ? "the change was made, but " : "", store));
  }
  const gateway::SpendReport report(*settings, today, *total);
  if (options.json) {
    fmt::print("{}\n", escape_for_terminal(report.to_json()));
  } else {
    print_spend_report(report, store);
  }
  return exit_ok;
}

int run_command(const PurgeOptions& options) {
  const auto settings = load_store_settings(options.config);
  const std::string store = format_store_name(settings->store);
  const gateway::Stores stores = gateway::open_stores(*settings, gateway::StoreUser::command);
  const auto erased_count = wait_for_store_result<std::optional<std::size_t>>(
      [&](auto handler) { stores.records->purge(std::move(handler)); });
  if (!erased_count) {
    throw std::runtime_error(fmt::format("{} did not confirm the purge, so records may remain", store));
  }
  fmt::print("Erased the stored replies and summaries in {}. Records erased: {}.\n", store, *erased_count);
  return exit_ok;
}

}  // namespace tsugi::cli
