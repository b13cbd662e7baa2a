#include "admission/reservation.hpp"

#include <algorithm>
#include <limits>

namespace tsugi::admission {

bool ReservationRequest::needs_store() const {
  return slot ||
         std::ranges::any_of(accounts, [](const Account& account) { return account.limit.has_value(); });
}

ReservationResult check_spend_limits(const ReservationRequest& request, const Balances& balances,
                                     Money amount) {
  constexpr Money unlimited{std::numeric_limits<std::int64_t>::max()};
  ReservationResult result{.status = ReservationStatus::admitted,
                           .shortfall = {.requested = amount, .unspent = unlimited, .available = unlimited}};
  Shortfall& shortfall = result.shortfall;
  shortfall.key_reserved = request.leaves_headroom ? balances[1].reserved : Money{};
  for (std::size_t index = 0; index < request.accounts.size(); ++index) {
    const std::optional<Money>& limit = request.accounts[index].limit;
    if (!limit) {
      continue;
    }
    const Money unspent = *limit - balances[index].spent;
    Money available = unspent - balances[index].reserved;
    if (index == 0 && request.leaves_headroom) {
      available = std::min(available, ((available * 9) - shortfall.key_reserved) / 10);
    }
    shortfall.unspent = std::min(shortfall.unspent, unspent);
    shortfall.available = std::min(shortfall.available, available);
    ReservationStatus status =
        amount > available ? ReservationStatus::contended : ReservationStatus::admitted;
    status = unspent <= Money{} || amount > unspent ? ReservationStatus::limit_reached : status;
    // `limit_reached` takes precedence over `contended`, since waiting would not help.
    if (status > result.status) {
      result.status = status;
      shortfall.account_index = index;
      shortfall.spent = balances[index].spent;
    }
  }
  return result;
}

}  // namespace tsugi::admission
