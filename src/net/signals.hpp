#pragma once

#include <optional>

#include "core/units.hpp"

namespace tsugi::net {

/// Blocks SIGINT, SIGTERM and SIGHUP for `wait_for_signal`, and ignores SIGPIPE. Call it before any thread
/// starts.
void block_signals();

/// Waits for one of those three signals, and returns its number.
int wait_for_signal();
/// Returns nullopt after `timeout`.
std::optional<int> wait_for_signal(Duration timeout);

}  // namespace tsugi::net
