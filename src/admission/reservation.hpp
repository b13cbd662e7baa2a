#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include <boost/container/static_vector.hpp>

#include "core/units.hpp"

namespace tsugi::admission {

/// A daily spend total: global, per client key or per session.
struct Account {
  /// Empty for the global account; otherwise "key:NAME" or "session:HASH".
  std::string name;
  /// Absent: spend is only counted.
  std::optional<Money> limit;
};

/// The accounts that one call is charged to. The global account is at index 0.
using Accounts = boost::container::static_vector<Account, 3>;

/// A request for one of a session's opening slots.
struct SlotRequest {
  /// A hash of the caller's credential and the session id.
  std::string session;
  int slot_count = 0;
  /// The amount to reserve if a slot is granted, since the call then uses the opening model.
  Money amount;
};

inline constexpr std::chrono::days session_idle_ttl{30};

/// A request to reserve spend for one upstream call.
struct ReservationRequest {
  Day day;
  Accounts accounts;
  /// The call's maximum cost.
  Money amount;
  std::optional<SlotRequest> slot;
  /// The client key (`accounts[1]`) may reserve at most 9 times what remains available in the global account,
  /// so that other keys are not starved.
  bool leaves_headroom = false;

  /// Whether the call must be denied if the store is unavailable.
  bool needs_store() const;
};

enum class ReservationStatus : std::uint8_t {
  admitted,
  /// The amount would fit if other open reservations settled for less.
  contended,
  limit_reached,
  /// The operator has stopped all spending.
  stopped,
  store_unavailable,
};

/// Spend reserved for one call. It is settled exactly once.
struct Reservation {
  Day day;
  Accounts accounts;
  Money amount;
  /// Assigned by the store.
  std::uint64_t id = 0;
};

struct Balance {
  Money spent;
  Money reserved;
};

/// One per account of a `ReservationRequest`.
using Balances = boost::container::static_vector<Balance, 3>;

/// Why a `ReservationRequest` was denied.
struct Shortfall {
  /// The account whose limit would be exceeded, and its spend.
  std::size_t account_index = 0;
  Money spent;
  Money requested;
  /// The minimum of limit minus spend over all accounts, ignoring open reservations.
  Money unspent;
  /// The maximum amount that can be reserved now.
  Money available;
  /// What the client key has reserved.
  Money key_reserved;
};

struct ReservationResult {
  ReservationStatus status = ReservationStatus::store_unavailable;
  /// Set if `status` is `contended` or `limit_reached`.
  Shortfall shortfall;
  /// The 1-based slot granted; 0 if none.
  int slot = 0;
  /// Absent unless admitted. Also absent if the store was unavailable and the request did not need it.
  std::optional<Reservation> reservation;
};

/// Checks `amount` against every limit of `request`. store/redis/lua/calls.lua implements the same rules.
ReservationResult check_spend_limits(const ReservationRequest& request, const Balances& balances,
                                     Money amount);

}  // namespace tsugi::admission
