#pragma once

namespace tsugi::report {

/// Formats each later log line as a JSON object with `time`, `level` and `message`.
void enable_json_logging();

}  // namespace tsugi::report
