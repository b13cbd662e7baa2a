#include "cli/ledger_filter.hpp"

#include <cctz/time_zone.h>

#include "core/text.hpp"

namespace tsugi::cli {
namespace {

using std::chrono::days;

std::optional<WallTime> parse_time(const std::string& format, const std::string& text,
                                   const cctz::time_zone& zone) {
  cctz::time_point<cctz::seconds> seconds;
  WallTime time_point;
  // Parsing to whole seconds cannot overflow, so it validates the range first.
  const bool valid = cctz::parse(format, text, zone, &seconds) &&
                     std::chrono::abs(seconds.time_since_epoch()) < std::chrono::years{10'000} &&
                     cctz::parse(format, text, zone, &time_point);
  return valid ? std::optional{time_point} : std::nullopt;
}

std::optional<Duration> parse_age(std::string_view text) {
  constexpr std::int64_t max_days = 100'000;
  if (!text.ends_with('d')) {
    return parse_duration(text);
  }
  const std::int64_t count = parse_integer(text.substr(0, text.size() - 1)).value_or(-1);
  return count >= 0 && count <= max_days ? std::optional<Duration>{days{count}} : std::nullopt;
}

std::optional<Day> parse_day(const std::string& text, const config::Calendar& calendar) {
  if (text == "today" || text == "yesterday") {
    return calendar.get_day(get_wall_time()) - days{text == "today" ? 0 : 1};
  }
  const auto midnight = parse_time("%E4Y-%m-%d", text, cctz::utc_time_zone());
  return midnight ? std::optional{std::chrono::floor<days>(*midnight)} : std::nullopt;
}

/// A date resolves to the start of the day `day_offset` days later.
WallTime parse_time_option(std::string_view option, const std::string& text, const config::Calendar& calendar,
                           days day_offset) {
  cctz::time_zone zone;
  cctz::load_time_zone(calendar.get_zone_name(), &zone);
  if (const auto day = parse_day(text, calendar)) {
    return cctz::convert(cctz::civil_day{} + (*day + day_offset).time_since_epoch().count(), zone);
  }
  for (const char* time_format : {"%H:%M", "%H:%M%Ez", "%H:%M:%E*S", "%H:%M:%E*S%Ez"}) {
    if (const auto time_point = parse_time(fmt::format("%E4Y-%m-%dT{}", time_format), text, zone)) {
      return *time_point;
    }
  }
  if (const auto age = parse_age(text)) {
    return get_wall_time() - *age;
  }
  throw UsageError(fmt::format(
      "{}: \"{}\" is not a day (2026-03-01, today), a time (2026-03-01T09:30) or an age (90m, 7d)", option,
      text));
}

}  // namespace

store::LedgerQuery make_ledger_query(const LedgerOptions& options, const config::Calendar& calendar) {
  store::LedgerQuery query{.models = options.models,
                           .keys = options.keys,
                           .sessions = options.sessions,
                           .classes = options.classes};
  for (const std::string& outcome : options.classes) {
    parse_enum_option<FailureClass>("--class", outcome);
  }
  if (options.since) {
    query.serials.first =
        store::to_first_serial(parse_time_option("--since", *options.since, calendar, days{0}));
  }
  if (options.until) {
    query.serials.last =
        store::to_first_serial(parse_time_option("--until", *options.until, calendar, days{1})) - 1;
  }
  if (options.since && query.serials.first > query.serials.last) {
    throw UsageError("--since must be before --until");
  }
  return query;
}

}  // namespace tsugi::cli
