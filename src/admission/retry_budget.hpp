#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "admission/circuit_breaker.hpp"

namespace tsugi::admission {

/// Limits retries to a fraction of traffic. Deposits decay, so a long healthy period cannot fund a retry
/// storm.
class RetryBudget {
 public:
  void deposit(const RetryBudgetConfig& config, double retries, MonotonicTime now);
  /// With `may_overdraw`, `min_retries` can be used a second time. The refill repays that first.
  bool can_withdraw(const RetryBudgetConfig& config, MonotonicTime now, bool may_overdraw = false);
  /// Requires that `can_withdraw` returned true.
  void withdraw(const RetryBudgetConfig& config);

 private:
  void advance(const RetryBudgetConfig& config, MonotonicTime now);

  double balance_ = 0;
  /// The used part of `min_retries`. Retries paid from `balance_` count too, so the minimum adds none under
  /// load.
  double minimum_used_ = 0;
  MonotonicTime updated_at_;
};

/// One provider's retry budget. A caller that has retried much less than the others may overdraw it, so that
/// no caller can starve another.
class FairRetryBudget {
 public:
  void deposit(const RetryBudgetConfig& config, MonotonicTime now) {
    budget_.deposit(config, config.ratio, now);
  }
  bool can_withdraw(const RetryBudgetConfig& config, std::uint64_t caller, MonotonicTime now);
  void withdraw(const RetryBudgetConfig& config, std::uint64_t caller, MonotonicTime now);

 private:
  struct RecentRetries {
    double count = 0;
    MonotonicTime updated_at;

    double get_count(const RetryBudgetConfig& config, MonotonicTime now) const;
  };

  RetryBudget budget_;
  std::unordered_map<std::uint64_t, RecentRetries> callers_;
  /// The mean, over recent withdrawals, of the withdrawing caller's count.
  double typical_count_ = 0;
};

/// Limits one model's hedges to `max_ratio` of its calls, plus one every 30 s.
class HedgeBudget {
 public:
  void deposit(const HedgingConfig& config, MonotonicTime now);
  /// A caller that has not hedged recently may overdraw a little, so that another caller cannot take all
  /// hedges.
  bool try_withdraw(const HedgingConfig& config, std::uint64_t caller, MonotonicTime now);
  void refund() { ++balance_; }

 private:
  void advance(const HedgingConfig& config, MonotonicTime now);

  double balance_ = 3;
  /// Decays like a retry budget's deposits. It raises the maximum balance under heavy traffic.
  double recent_deposits_ = 0;
  std::optional<MonotonicTime> updated_at_;
  /// The callers that have hedged since the balance was last full.
  std::unordered_set<std::uint64_t> callers_;
};

}  // namespace tsugi::admission
