#include "config/calendar.hpp"

#include <cctz/time_zone.h>

namespace tsugi::config {

struct Calendar::Zone {
  cctz::time_zone rules;
};

std::optional<Calendar> Calendar::from_zone(const std::string& zone) {
  Zone loaded;
  if (!cctz::load_time_zone(zone, &loaded.rules)) {
    return std::nullopt;
  }
  Calendar calendar;
  calendar.zone_ = std::make_shared<const Zone>(loaded);
  return calendar;
}

Day Calendar::get_day(WallTime time) const {
  const std::chrono::seconds offset{zone_ ? zone_->rules.lookup(time).offset : 0};
  return std::chrono::floor<std::chrono::days>(time + offset);
}

std::string Calendar::get_zone_name() const {
  return zone_ ? zone_->rules.name() : "UTC";
}

}  // namespace tsugi::config
