#include "admission/retry_budget.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tsugi::admission {

namespace {

constexpr double min_hedge_capacity = 6;

}  // namespace

void RetryBudget::advance(const RetryBudgetConfig& config, MonotonicTime now) {
  if (now > updated_at_) {
    const double periods = (now - std::exchange(updated_at_, now)) / (config.refill_period * 1.0);
    balance_ *= std::exp(-periods);
    minimum_used_ = std::max(minimum_used_ - (periods * config.min_retries), 0.0);
  }
}

void RetryBudget::deposit(const RetryBudgetConfig& config, double retries, MonotonicTime now) {
  advance(config, now);
  balance_ += retries;
}

bool RetryBudget::can_withdraw(const RetryBudgetConfig& config, MonotonicTime now, bool may_overdraw) {
  advance(config, now);
  return balance_ >= 1 || minimum_used_ + 1 <= config.min_retries * (may_overdraw ? 2.0 : 1.0);
}

void RetryBudget::withdraw(const RetryBudgetConfig& config) {
  if (balance_ >= 1) {
    --balance_;
    minimum_used_ = std::max(minimum_used_, std::min<double>(minimum_used_ + 1, config.min_retries));
  } else {
    ++minimum_used_;
  }
}

double FairRetryBudget::RecentRetries::get_count(const RetryBudgetConfig& config, MonotonicTime now) const {
  return count * std::exp(std::min(updated_at - now, Duration{}) / (config.refill_period * 1.0));
}

bool FairRetryBudget::can_withdraw(const RetryBudgetConfig& config, std::uint64_t caller, MonotonicTime now) {
  // A caller that is alone has no one to be fair to.
  const auto own = callers_.find(caller);
  const bool is_light = own == callers_.end()
                            ? !callers_.empty()
                            : callers_.size() > 1 && own->second.get_count(config, now) < typical_count_ / 2;
  return budget_.can_withdraw(config, now, is_light);
}

void FairRetryBudget::withdraw(const RetryBudgetConfig& config, std::uint64_t caller, MonotonicTime now) {
  constexpr std::size_t max_callers = 10'000;
  if (callers_.size() >= max_callers) {
    callers_.clear();
  }
  budget_.withdraw(config);
  RecentRetries& own = callers_[caller];
  own = {.count = own.get_count(config, now) + 1, .updated_at = now};
  typical_count_ += (own.count - typical_count_) / 16;
}

void HedgeBudget::advance(const HedgingConfig& config, MonotonicTime now) {
  const double seconds =
      std::max(std::chrono::duration<double>(now - updated_at_.value_or(now)).count(), 0.0);
  updated_at_ = std::max(now, updated_at_.value_or(now));
  if (seconds > 0) {
    recent_deposits_ *= std::exp(-seconds / 6);
  }
  balance_ = config.max_ratio > 0
                 ? std::min(balance_ + (seconds / 30), std::max(min_hedge_capacity, recent_deposits_))
                 : 0;
}

void HedgeBudget::deposit(const HedgingConfig& config, MonotonicTime now) {
  recent_deposits_ += config.max_ratio;
  balance_ += config.max_ratio;
  advance(config, now);
}

bool HedgeBudget::try_withdraw(const HedgingConfig& config, std::uint64_t caller, MonotonicTime now) {
  constexpr double max_overdraft = 3;
  constexpr std::size_t max_callers = 1'000;
  advance(config, now);
  if (balance_ >= min_hedge_capacity || callers_.size() >= max_callers) {
    callers_.clear();
  }
  const bool may_overdraw = !callers_.empty() && !callers_.contains(caller);
  if (balance_ + (may_overdraw ? max_overdraft : 0) < 1) {
    return false;
  }
  --balance_;
  callers_.insert(caller);
  return true;
}

}  // namespace tsugi::admission
