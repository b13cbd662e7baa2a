#pragma once

#include <string>
#include <vector>

#include "admission/upstream_health_tracker.hpp"
#include "report/dashboard/activity.hpp"

namespace tsugi::report {

/// Dashboard data other than the request list.
struct Overview {
  Activity activity;
  std::vector<admission::UpstreamHealthTracker::HealthSnapshot> health_snapshots;
  /// The body of `/admin/spend`, or `null` if the store is unavailable.
  std::string spend_json;
  bool has_session_opening = false;

  std::string to_json() const;
};

}  // namespace tsugi::report
