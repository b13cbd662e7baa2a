#include "store/embedded/account_cache.hpp"

#include <algorithm>

namespace tsugi::store {
namespace {

using admission::Account;
using admission::ReservationRequest;

/// Per day. Above it, session accounts are evicted and reloaded on demand.
constexpr std::size_t max_cached_accounts = 50'000;
/// An account with fewer calls in the sampled periods gets no headroom.
constexpr int min_calls_for_headroom = 3;

bool is_session_account(const std::string& name) {
  return name.starts_with("session:");
}

}  // namespace

Money AccountCache::Entry::compute_headroom() const {
  UsageSample recent;
  for (const UsageSample& period : usage) {
    recent.call_count += period.call_count;
    recent.cost += period.cost;
    recent.max_reserved = std::max(recent.max_reserved, period.max_reserved);
  }
  if (!limit || recent.call_count < min_calls_for_headroom) {
    return {};
  }
  const Money remaining = std::max(Money{}, *limit - others_spent - get_used());
  return std::min({(recent.cost + recent.max_reserved) * 2, *limit / 100, remaining});
}

bool AccountCache::Entry::is_idle() const {
  return loaded && written == SpendRow{own.spent, own.reserved, {}} &&
         std::ranges::all_of(usage, [](const UsageSample& period) { return period.call_count == 0; });
}

std::optional<admission::ReservationResult> AccountCache::check_spend_limit(const ReservationRequest& request,
                                                                            Money amount) {
  admission::Balances balances;
  for (const Account& account : request.accounts) {
    const Entry* entry =
        account.limit || request.leaves_headroom ? find_entry(request.day, account.name) : nullptr;
    if (account.limit && (entry == nullptr || !entry->ever_loaded)) {
      return std::nullopt;
    }
    balances.push_back(entry == nullptr
                           ? admission::Balance{}
                           : admission::Balance{entry->others_spent + entry->own.spent, entry->own.reserved});
  }
  return admission::check_spend_limits(request, balances, amount);
}

bool AccountCache::is_covered_by_lease(const ReservationRequest& request, Money amount) {
  return std::ranges::all_of(request.accounts, [&](const Account& account) {
    const Entry* entry = account.limit ? find_entry(request.day, account.name) : nullptr;
    return !account.limit || (entry != nullptr && entry->get_used() + amount <= entry->lease);
  });
}

admission::Reservation AccountCache::reserve(const ReservationRequest& request, Money amount) {
  admission::Reservation reservation{.day = request.day, .accounts = {}, .amount = amount};
  for (const Account& account : request.accounts) {
    // Nothing can be evicted while the file is unavailable, so this check bounds memory use.
    if (!account.limit && is_session_account(account.name) &&
        days_[request.day].size() >= 2 * max_cached_accounts) {
      continue;
    }
    Entry& entry = touch_entry(request.day, account.name);
    entry.limit = account.limit;
    entry.own.reserved += amount;
    ++entry.open_calls;
    ++entry.usage[0].call_count;
    entry.usage[0].max_reserved = std::max(entry.usage[0].max_reserved, entry.own.reserved);
    reservation.accounts.push_back(account);
  }
  return reservation;
}

bool AccountCache::settle(const admission::Reservation& reservation, Money cost) {
  bool exceeds_lease = false;
  for (const Account& account : reservation.accounts) {
    Entry& entry = touch_entry(reservation.day, account.name);
    entry.own.reserved -= reservation.amount;
    entry.own.spent += cost;
    entry.usage[0].cost += cost;
    --entry.open_calls;
    exceeds_lease =
        exceeds_lease || (account.limit && cost > reservation.amount && entry.get_used() > entry.lease);
  }
  return exceeds_lease;
}

void AccountCache::schedule_load(Day day, const std::string& name) {
  touch_entry(day, name);
}

void AccountCache::invalidate_cache() {
  for (auto& [day, entries] : days_) {
    for (auto& [name, entry] : entries) {
      entry.loaded = false;
      entry.written.reset();
      entry.lease = {};
      activate(entry);
    }
  }
}

std::vector<AccountKey> AccountCache::get_unloaded_keys() const {
  std::vector<AccountKey> keys;
  for (const Entry* entry : active_) {
    if (!entry->loaded) {
      keys.push_back(entry->key);
    }
  }
  return keys;
}

Money AccountCache::load_account(const AccountKey& key, StoredAccount stored) {
  Entry& entry = touch_entry(key.day, key.name);
  if (!std::exchange(entry.ever_loaded, true)) {
    entry.own.spent += stored.own_spent;
  }
  entry.loaded = true;
  entry.others_spent = std::max(entry.others_spent, stored.others_spent);
  return entry.others_spent - stored.others_spent;
}

AccountCache::Rows AccountCache::collect_changes(bool with_headroom) {
  Rows rows;
  for (Entry* entry : active_) {
    const SpendRow row{entry->own.spent, entry->own.reserved,
                       with_headroom ? entry->compute_headroom() : Money{}};
    if (entry->loaded && entry->written != row) {
      entry->written = row;
      entry->lease = std::min(entry->lease, row.get_upper_bound());
      rows.emplace_back(entry->key, row);
    }
  }
  return rows;
}

void AccountCache::on_commit() {
  std::erase_if(active_, [](Entry* entry) {
    entry->lease = entry->written.value_or(SpendRow{}).get_upper_bound();
    entry->active = !entry->is_idle();
    if (!entry->active) {
      entry->usage = {};
    }
    return !entry->active;
  });
}

void AccountCache::advance_period(Day today) {
  for (Entry* entry : active_) {
    std::shift_right(entry->usage.begin(), entry->usage.end(), 1);
    entry->usage[0] = {};
  }
  for (auto& [day, entries] : days_) {
    // The date in the configured time zone may be one day behind UTC.
    const bool is_past_day = day < today - std::chrono::days{1};
    if (is_past_day || entries.size() > max_cached_accounts) {
      std::erase_if(entries, [is_past_day](const auto& item) {
        return !item.second.active && item.second.open_calls == 0 &&
               (is_past_day || is_session_account(item.first));
      });
    }
  }
  std::erase_if(days_, [](const auto& item) { return item.second.empty(); });
}

AccountCache::Entry* AccountCache::find_entry(Day day, const std::string& name) {
  auto& entries = days_[day];
  const auto it = entries.find(name);
  return it == entries.end() ? nullptr : &it->second;
}

AccountCache::Entry& AccountCache::touch_entry(Day day, const std::string& name) {
  const auto [it, inserted] = days_[day].try_emplace(name);
  if (inserted) {
    it->second.key = {day, name};
  }
  activate(it->second);
  return it->second;
}

void AccountCache::activate(Entry& entry) {
  if (!std::exchange(entry.active, true)) {
    active_.push_back(&entry);
  }
}

}  // namespace tsugi::store
