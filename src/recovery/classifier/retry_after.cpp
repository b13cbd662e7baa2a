#include "recovery/classifier/retry_after.hpp"

#include <ctime>
#include <string>

#include "core/text.hpp"
#include "recovery/classifier/pattern_compiler.hpp"

namespace tsugi::recovery {
namespace {

std::optional<Duration> filter_positive(std::optional<Duration> delay) {
  return delay > Duration{} ? delay : std::nullopt;
}

/// `unit` applies to a number without a unit.
std::optional<Duration> parse_delay(std::string_view text, std::string_view unit) {
  text = trim(text);
  const auto delay = parse_duration(text);
  return filter_positive(delay ? delay : parse_duration(std::string{text}.append(unit)));
}

std::optional<Duration> parse_http_date(std::string_view http_date) {
  std::tm parts{};
  if (strptime(std::string{http_date}.c_str(), "%a, %d %b %Y %H:%M:%S GMT", &parts) == nullptr) {
    return std::nullopt;
  }
  return std::chrono::seconds{timegm(&parts)};
}

std::optional<Duration> parse_header_delay(Headers headers) {
  if (const auto delay = parse_delay(find_header(headers, "retry-after-ms"), "ms")) {
    return delay;
  }
  const std::string_view retry_after = find_header(headers, "retry-after");
  const auto retry_time = parse_http_date(retry_after);
  if (!retry_time) {
    return parse_delay(retry_after, "s");
  }
  return filter_positive(
      *retry_time -
      parse_http_date(find_header(headers, "date")).value_or(get_wall_time().time_since_epoch()));
}

std::optional<Duration> parse_field_delay(std::string_view fields) {
  // Google's `retryDelay` takes precedence over a quota reset time that precedes it.
  for (const std::string_view prefix : {"retry", "reset", "quotareset"}) {
    for (const std::string_view field : split(fields, '\n')) {
      const auto delay = parse_delay(field.substr(field.find('=') + 1), contains(field, "ms=") ? "ms" : "s");
      if (delay && field.starts_with(prefix)) {
        return delay;
      }
    }
  }
  return std::nullopt;
}

/// Returns zero if `unit_name` is not a time unit.
Duration parse_unit_duration(const std::string& amount, const std::string& unit_name) {
  struct Unit {
    std::string_view names;
    const char* symbol;
    int factor = 1;
  };
  static constexpr Unit units[] = {{" ms millisecond milliseconds ", "ms"},
                                   {" s sec secs second seconds 秒 ", "s"},
                                   {" m min mins minute minutes 分钟 ", "m"},
                                   {" h hr hrs hour hours 小时 ", "h"},
                                   {" d day days ", "h", 24}};
  for (const Unit& unit : units) {
    if (contains(unit.names, " " + unit_name + " ")) {
      return parse_duration(amount + unit.symbol).value_or(Duration{}) * unit.factor;
    }
  }
  return {};
}

std::optional<Duration> parse_message_delay(std::string_view message_text) {
  static const auto prefix_pattern = compile_pattern(
      R"((?:(?:again|retry\w*|resets?|available|back) (?:in|after)|wait(?: for)?|retry[-_]after|请在?|等待))"
      R"([ :=]*(?:about |approximately |at least |\x7e)?((?:\d|an? |one ).*))");
  static const auto term_pattern =
      compile_pattern(R"((?:(\d+(?:\.\d+)?) ?|an? |one )([a-z]+|秒|分钟|小时)(?:\(s\))?(?:,? and |, | )?)");
  re2::StringPiece remaining;
  if (!RE2::PartialMatch(to_re2_view(message_text), *prefix_pattern, &remaining)) {
    return std::nullopt;
  }
  Duration total{};
  std::string amount;
  std::string unit_name;
  while (RE2::Consume(&remaining, *term_pattern, &amount, &unit_name)) {
    total += parse_unit_duration(amount.empty() ? "1" : amount, unit_name);
  }
  return filter_positive(total);
}

}  // namespace

std::optional<Duration> parse_retry_after(Headers headers, std::string_view fields,
                                          std::string_view message_text) {
  if (const auto delay = parse_header_delay(headers)) {
    return delay;
  }
  const auto delay = parse_field_delay(fields);
  return delay ? delay : parse_message_delay(message_text);
}

}  // namespace tsugi::recovery
