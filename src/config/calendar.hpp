#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/units.hpp"

namespace tsugi::config {

/// Maps a time to its calendar day. The default time zone is UTC.
class Calendar {
 public:
  /// `zone` is an IANA name, such as "Asia/Tokyo". Returns nullopt if the system's tzdata lacks it.
  static std::optional<Calendar> from_zone(const std::string& zone);

  Day get_day(WallTime time) const;
  std::string get_zone_name() const;

 private:
  struct Zone;
  std::shared_ptr<const Zone> zone_;
};

}  // namespace tsugi::config
