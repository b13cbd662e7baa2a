#include "store/embedded/session_slot_cache.hpp"

#include <algorithm>

namespace tsugi::store {
namespace {

constexpr std::size_t max_cached_sessions = 50'000;
constexpr std::chrono::minutes last_seen_resolution{1};

}  // namespace

bool SessionSlotCache::is_exhausted(const admission::SlotRequest& request, WallTime now) {
  const auto it = sessions_.find(request.session);
  if (it == sessions_.end()) {
    return false;
  }
  touch_session(request.session, it->second, now);
  return it->second.row.used >= request.slot_count;
}

void SessionSlotCache::load_session(const std::string& session, SessionRow stored) {
  sessions_.try_emplace(session,
                        Entry{.row = stored, .reserved = 0, .persisted_last_seen = stored.last_seen});
}

bool SessionSlotCache::has_free_slot(const admission::SlotRequest& request, WallTime now) {
  Entry& entry = sessions_.at(request.session);
  touch_session(request.session, entry, now);
  return entry.row.used + entry.reserved < request.slot_count;
}

void SessionSlotCache::reserve_slot(const std::string& session) {
  ++sessions_.at(session).reserved;
  changed_.insert(session);
}

int SessionSlotCache::grant_slot(const std::string& session) {
  Entry& entry = sessions_.at(session);
  --entry.reserved;
  return ++entry.row.used;
}

void SessionSlotCache::release_slot(const std::string& session) {
  --sessions_.at(session).reserved;
  changed_.insert(session);
}

SessionSlotCache::Rows SessionSlotCache::collect_changes() {
  Rows rows;
  for (const std::string& session : std::exchange(changed_, {})) {
    Entry& entry = sessions_.at(session);
    entry.persisted_last_seen = entry.row.last_seen;
    rows.emplace_back(session,
                      SessionRow{.used = entry.row.used + entry.reserved, .last_seen = entry.row.last_seen});
  }
  return rows;
}

void SessionSlotCache::invalidate_cache() {
  for (const auto& [session, entry] : sessions_) {
    changed_.insert(session);
  }
}

void SessionSlotCache::trim() {
  if (sessions_.size() <= max_cached_sessions) {
    return;
  }
  std::vector<WallTime> times;
  times.reserve(sessions_.size());
  for (const auto& [session, entry] : sessions_) {
    times.push_back(entry.row.last_seen);
  }
  const auto cutoff = times.end() - static_cast<std::ptrdiff_t>(max_cached_sessions * 9 / 10);
  std::ranges::nth_element(times, cutoff);
  std::erase_if(sessions_, [&](const auto& item) {
    return item.second.row.last_seen <= *cutoff && !changed_.contains(item.first);
  });
}

void SessionSlotCache::touch_session(const std::string& session, Entry& entry, WallTime now) {
  if (now - entry.row.last_seen >= admission::session_idle_ttl) {
    entry.row.used = 0;
  }
  entry.row.last_seen = now;
  if (entry.row.used > 0 && now - entry.persisted_last_seen >= last_seen_resolution) {
    changed_.insert(session);
  }
}

}  // namespace tsugi::store
