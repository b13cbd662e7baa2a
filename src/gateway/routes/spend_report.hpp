#pragma once

#include <string>
#include <vector>

#include "admission/store.hpp"
#include "config/settings.hpp"

namespace tsugi::gateway {

/// A day's totals and their limits, for `tsugi spend` and `/admin/spend`.
struct SpendReport {
  struct Line {
    /// A client key's name; empty for the global line.
    std::string key;
    admission::Balance balance;
    std::optional<Money> limit;
  };

  SpendReport(const config::Settings& settings, Day today, const admission::DayTotal& total);

  std::string to_json() const;

  /// "2026-03-01".
  std::string day;
  std::string timezone;
  bool stopped;
  Line global;
  /// Sorted by name: the configured keys, and any other key with spend today.
  std::vector<Line> keys;
};

}  // namespace tsugi::gateway
