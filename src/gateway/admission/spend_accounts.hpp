#pragma once

#include "admission/reservation.hpp"
#include "config/settings.hpp"
#include "gateway/context/caller.hpp"

namespace tsugi::gateway {

/// The accounts that a call by `caller` is charged to.
admission::Accounts get_accounts(const config::Settings& settings, const Caller& caller);

/// The lowest daily limit that applies to the calls of `caller`. Absent if none does.
std::optional<Money> get_lowest_limit(const config::Settings& settings, const Caller& caller);

}  // namespace tsugi::gateway
