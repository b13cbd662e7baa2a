#include "gateway/routes/spend_report.hpp"

#include <map>

#include <fmt/format.h>

#include "json/writer.hpp"

namespace tsugi::gateway {
namespace {

std::string format_day(std::chrono::year_month_day date) {
  return fmt::format("{}-{:02}-{:02}", int{date.year()}, unsigned{date.month()}, unsigned{date.day()});
}

void write_amounts(json::Writer& out, const SpendReport::Line& line) {
  out.add_member("spent_usd", to_dollars(line.balance.spent))
      .add_member("reserved_usd", to_dollars(line.balance.reserved));
  line.limit ? out.add_member("limit_usd", to_dollars(*line.limit)) : out.add_member("limit_usd", nullptr);
}

}  // namespace

SpendReport::SpendReport(const config::Settings& settings, Day today, const admission::DayTotal& total)
    : day(format_day(today)),
      timezone(settings.spend.calendar.get_zone_name()),
      stopped(total.stopped),
      global{.balance = total.global, .limit = settings.spend.limit} {
  std::map<std::string, Line> lines;
  for (const config::ClientKey& key : settings.client_keys) {
    lines[key.name].limit = key.limit;
  }
  for (const auto& [account, balance] : total.keys) {
    lines[account.substr(account.find(':') + 1)].balance = balance;
  }
  for (auto& [name, line] : lines) {
    line.key = name;
    keys.push_back(std::move(line));
  }
}

std::string SpendReport::to_json() const {
  std::string text;
  json::Writer out(text);
  out.begin_object().add_member("day", day).add_member("timezone", timezone).add_member("stopped", stopped);
  write_amounts(out, global);
  out.begin_array("keys");
  for (const Line& line : keys) {
    write_amounts(out.begin_object().add_member("name", line.key), line);
    out.end_object();
  }
  out.end_array().end_object();
  return text;
}

}  // namespace tsugi::gateway
