#pragma once

#include <optional>

#include "core/headers.hpp"
#include "core/units.hpp"

namespace tsugi::admission {

/// Returns the time until the last exhausted rate limit in `headers` resets, or nullopt if none is exhausted.
/// Parses OpenAI's and Anthropic's formats, and ignores invalid values.
std::optional<Duration> get_rate_limit_reset(Headers headers, WallTime (*now)() = get_wall_time);

/// Returns the lowest fraction of a rate limit that `headers` report as remaining.
std::optional<double> get_rate_limit_headroom(Headers headers);

}  // namespace tsugi::admission
