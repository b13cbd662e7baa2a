#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "store/embedded/spend_tables.hpp"

namespace tsugi::store {

/// A bounded cache of session slot counts. No I/O, no locking.
class SessionSlotCache {
 public:
  using Rows = std::vector<std::pair<std::string, SessionRow>>;

  /// Returns true if the session is cached and has no free slot. Updates its `last_seen`.
  bool is_exhausted(const admission::SlotRequest& request, WallTime now);
  bool contains(const std::string& session) const { return sessions_.contains(session); }
  void load_session(const std::string& session, SessionRow stored);

  // These require a cached session. A reserved slot is written as used, then granted or released.
  bool has_free_slot(const admission::SlotRequest& request, WallTime now);
  void reserve_slot(const std::string& session);
  /// Returns the slot number.
  int grant_slot(const std::string& session);
  void release_slot(const std::string& session);

  Rows collect_changes();
  /// Schedules every session to be rewritten.
  void invalidate_cache();
  /// Call only while no slot is reserved.
  void trim();

 private:
  struct Entry {
    SessionRow row;
    int reserved = 0;
    WallTime persisted_last_seen;
  };

  void touch_session(const std::string& session, Entry& entry, WallTime now);

  std::unordered_map<std::string, Entry> sessions_;
  std::unordered_set<std::string> changed_;
};

}  // namespace tsugi::store
