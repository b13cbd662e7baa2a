#include "admission/rate_headers.hpp"

#include <algorithm>
#include <string>

#include <cctz/time_zone.h>
#include <fmt/format.h>

#include "core/text.hpp"

namespace tsugi::admission {
namespace {

/// No provider has a longer rate-limit period.
constexpr Duration max_reset_delay = std::chrono::hours{24};

std::optional<WallTime> parse_rfc3339(std::string_view text) {
  cctz::time_point<std::chrono::microseconds> time;
  if (!cctz::parse("%E4Y-%m-%dT%H:%M:%E*S%Ez", std::string{text}, cctz::utc_time_zone(), &time)) {
    return std::nullopt;
  }
  return std::chrono::ceil<Duration>(time);
}

/// Returns the reset delay that corresponds to `header_name`, if that is a remaining-quota header.
std::optional<Duration> parse_reset_delay(std::string_view header_name, Headers headers, WallTime (*now)()) {
  constexpr std::string_view openai_prefix = "x-ratelimit-remaining-";
  if (header_name.starts_with(openai_prefix)) {
    const std::string_view reset =
        find_header(headers, fmt::format("x-ratelimit-reset-{}", header_name.substr(openai_prefix.size())));
    const auto duration = parse_duration(reset);
    // Azure sends a bare count of seconds.
    return duration ? duration : parse_duration(fmt::format("{}s", reset));
  }
  if (header_name.starts_with("anthropic-ratelimit-") && header_name.ends_with("-remaining")) {
    const auto time = parse_rfc3339(
        find_header(headers, fmt::format("{}-reset", header_name.substr(0, header_name.rfind('-')))));
    return time ? std::optional{*time - now()} : std::nullopt;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Duration> get_rate_limit_reset(Headers headers, WallTime (*now)()) {
  std::optional<Duration> max_delay;
  for (const Header& header : headers) {
    const auto reset = header.value == "0" ? parse_reset_delay(header.name, headers, now) : std::nullopt;
    if (reset && *reset > Duration{} && *reset <= max_reset_delay) {
      max_delay = std::max(max_delay, reset);
    }
  }
  return max_delay;
}

std::optional<double> get_rate_limit_headroom(Headers headers) {
  constexpr std::string_view remaining_word = "remaining";
  std::optional<double> headroom;
  for (const auto& [header_name, value] : headers) {
    const std::size_t index =
        contains(header_name, "ratelimit-") ? header_name.find(remaining_word) : std::string_view::npos;
    if (index != std::string_view::npos) {
      const auto limit = parse_integer(
          find_header(headers, std::string(header_name).replace(index, remaining_word.size(), "limit")));
      if (const auto remaining = parse_integer(value); remaining >= 0 && limit > 0) {
        headroom =
            std::min(headroom.value_or(1), static_cast<double>(*remaining) / static_cast<double>(*limit));
      }
    }
  }
  return headroom;
}

}  // namespace tsugi::admission
