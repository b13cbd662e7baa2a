#include "sim/fault.hpp"

#include <stdexcept>

#include <fmt/format.h>

#include "config/suggest.hpp"
#include "core/text.hpp"
#include "sim/latency.hpp"

namespace tsugi::sim {
namespace {

/// Removes `delimiter` and the suffix after it from `text`, and returns that suffix.
std::optional<std::string_view> take_suffix(std::string_view& text, char delimiter) {
  const std::size_t position = text.find(delimiter);
  if (position == std::string_view::npos) {
    return std::nullopt;
  }
  const std::string_view suffix = text.substr(position + 1);
  text = text.substr(0, position);
  return suffix;
}

bool accepts_retry_after(FaultKind kind) {
  return kind == FaultKind::overloaded || kind == FaultKind::server_error || kind == FaultKind::rate_limited;
}

std::optional<std::int64_t> get_default_event_count(FaultKind kind) {
  using enum FaultKind;
  if (kind == stream_broken || kind == cut || kind == stall || kind == early_done ||
      kind == malformed_event) {
    return 3;
  }
  return kind == error_event ? std::optional<std::int64_t>{0} : std::nullopt;
}

}  // namespace

Fault parse_fault(std::string_view text) {
  const auto require = [text](bool condition, std::string_view message) {
    if (!condition) {
      throw std::invalid_argument(fmt::format("fault \"{}\": {}", text, message));
    }
  };
  std::string_view rest = trim(text);
  const auto calls = take_suffix(rest, '*');
  const auto events = take_suffix(rest, '@');
  const auto duration = take_suffix(rest, ':');
  const auto kind = from_name<FaultKind>(rest);
  if (!kind) {
    require(false, "unknown name" + config::format_suggestion(rest, get_names(FaultKind{})));
  }

  Fault fault{.kind = *kind, .after_events = get_default_event_count(*kind)};
  if (kind == FaultKind::slow) {
    const auto delay = parse_duration(duration.value_or(""));
    require(delay && *delay <= max_latency,
            fmt::format("slow requires a delay of at most {}, as in slow:2s", to_string(max_latency)));
    fault.delay = *delay;
  } else if (duration) {
    require(accepts_retry_after(*kind),
            "only overloaded, server_error and rate_limited take a Retry-After delay, and slow a latency");
    fault.retry_after = parse_duration(*duration);
    require(fault.retry_after.has_value(), "`:` takes a duration such as 2s");
  }
  if (events) {
    require(fault.after_events.has_value(), "only a fault that interrupts a stream takes `@`");
    fault.after_events = parse_integer(*events);
    require(fault.after_events >= 0, "`@` takes a number of events, from 0");
  }
  if (calls) {
    fault.call_count = parse_integer(*calls);
    require(fault.call_count >= 1 || calls == "forever", "`*` takes a number of calls, from 1, or `forever`");
  }
  return fault;
}

}  // namespace tsugi::sim
