#include "admission/upstream_health_tracker.hpp"

#include <algorithm>

namespace tsugi::admission {
namespace {

/// Caller-supplied keys create entries. At this count healthy entries are evicted, then all if necessary.
constexpr std::size_t max_health_entries = 50'000;
constexpr std::size_t max_callers_per_entry = 4'096;
constexpr Duration default_error_cache_ttl = std::chrono::seconds{30};
constexpr Duration headroom_ttl = std::chrono::seconds{10};
/// Below this fraction of a rate limit, a pool moves traffic away.
constexpr double low_headroom = 0.2;
/// A quota may be increased long before its reported reset time.
constexpr Duration max_error_cache_ttl = std::chrono::minutes{15};

/// Greater than 1, so that the retry rate grows exponentially after an outage.
constexpr double retries_per_success = 2;
constexpr double retries_per_saturated_success = 1;
constexpr Duration saturation_ttl = std::chrono::seconds{10};
constexpr int budget_reset_failures = 5;
/// An overloaded provider rejects a call within this time.
constexpr Duration overload_response_time = std::chrono::seconds{1};

/// Below this admission ratio, only probes are sent.
constexpr double min_admission_ratio = 0.02;

AdmissionRejection make_breaker_rejection(const CircuitBreaker& breaker,
                                          const UpstreamHealthTracker::HealthQuery& query) {
  // Unless the next probe has a fixed time, a call may be admitted at any moment, so the request polls.
  const bool has_fixed_delay =
      query.config.breaker.cooldown && breaker.get_state() == BreakerState::open &&
      (query.has_alternative || breaker.get_admission_ratio() <= min_admission_ratio);
  return {.retry_after =
              has_fixed_delay ? breaker.get_probe_delay(query.config.breaker, true, query.now) : Duration{},
          .message = "The provider's circuit breaker is open after repeated failures."};
}

/// Returns how long to cache `failure`, or nullopt if it is not cacheable.
std::optional<Duration> get_error_cache_ttl(const Failure& failure, const CircuitBreakerConfig& config) {
  using enum FailureClass;
  if (!failure.is_account_wide) {
    return std::nullopt;
  }
  if (failure.kind == quota_exhausted || failure.kind == auth) {
    return failure.retry_after.value_or(config.cooldown.value_or(default_error_cache_ttl));
  }
  return failure.kind == rate_limited || failure.kind == overloaded ? failure.retry_after : std::nullopt;
}

}  // namespace

bool is_provider_failure(FailureClass kind) {
  using enum FailureClass;
  return kind == overloaded || kind == server_error || kind == timeout || kind == stream_broken;
}

UpstreamHealthTracker::CallerHealth* UpstreamHealthTracker::HealthEntry::find_caller(std::uint64_t caller) {
  const auto it = callers.find(caller);
  return it == callers.end() ? nullptr : &it->second;
}

UpstreamHealthTracker::CallerHealth& UpstreamHealthTracker::HealthEntry::get_or_add_caller(
    std::uint64_t caller) {
  if (callers.size() >= max_callers_per_entry && !callers.contains(caller)) {
    callers.erase(callers.begin());
  }
  return callers.try_emplace(caller, CallerHealth{{.breaker = breaker.make_child()}}).first->second;
}

CircuitBreaker& UpstreamHealthTracker::HealthEntry::get_breaker(std::uint64_t caller) {
  CallerHealth* own = find_caller(caller);
  return own != nullptr && (own->breaker.is_degraded() || !breaker.is_degraded()) ? own->breaker : breaker;
}

std::optional<AdmissionRejection> UpstreamHealthTracker::peek(const HealthQuery& query) {
  const std::scoped_lock lock(mutex_);
  return find_rejection(query, get_entry(query));
}

UpstreamHealthTracker::HealthDecision UpstreamHealthTracker::admit(const HealthQuery& query) {
  const std::scoped_lock lock(mutex_);
  const HealthConfig& config = query.config;
  HealthEntry& entry = get_entry(query);
  if (query.is_first_call) {
    retry_budgets_[query.key.provider_hash].deposit(config.retry_budget, query.now);
    hedge_budgets_[query.key.model].deposit(config.hedging, query.now);
  }
  if (auto rejection = find_rejection(query, entry)) {
    return {.rejection = std::move(rejection)};
  }
  CircuitBreaker& breaker = entry.get_breaker(query.caller);
  if (breaker.is_degraded() &&
      breaker.get_probe_delay(config.breaker, query.has_alternative, query.now) == Duration{}) {
    breaker.start_probe(query.now);
  } else if (query.is_retry && has_success_credit(query, entry)) {
    entry.success_credit.withdraw(config.retry_budget);
    entry.backlog_deadline = query.has_waited ? query.now + overload_response_time : entry.backlog_deadline;
  } else if (query.is_retry) {
    retry_budgets_[query.key.provider_hash].withdraw(config.retry_budget, query.caller, query.now);
  } else if (breaker.is_degraded() && !breaker.pass_throttle()) {
    return {.rejection = make_breaker_rejection(breaker, query)};
  }
  return {.is_probe = breaker.is_degraded()};
}

std::optional<BreakerState> UpstreamHealthTracker::report(const HealthQuery& query,
                                                          const CallReport& report) {
  const std::scoped_lock lock(mutex_);
  HealthEntry& entry = get_entry(query);
  const bool was_degraded = entry.get_breaker(query.caller).is_degraded();
  const auto kind = report.failure ? std::optional{report.failure->kind} : std::nullopt;
  if (kind == FailureClass::ok || kind == FailureClass::output_truncated) {
    record_success(query, report, entry);
  } else if (kind && (is_provider_failure(*kind) || kind == FailureClass::rate_limited)) {
    record_failure(query, report, entry);
  } else if (report.is_probe) {
    entry.get_breaker(query.caller).abandon_probe();
  }
  if (const auto ttl = kind ? get_error_cache_ttl(*report.failure, query.config.breaker) : std::nullopt) {
    // A quota or a key belongs to the account. A delay may be caused by one caller's requests.
    Health* scope = &entry;
    if (kind == FailureClass::rate_limited || kind == FailureClass::overloaded) {
      const CallerHealth* other =
          entry.find_caller(std::exchange(entry.last_delayed_caller, query.caller).value_or(query.caller));
      CallerHealth* own = entry.find_caller(query.caller);
      const bool is_confirmed = other != nullptr && other != own && other->error_expiry > query.now;
      scope = is_confirmed ? scope : own;
    }
    scope->cached_error = {.cause = AdmissionRejection::Cause::cached_error,
                           .kind = *kind,
                           .status = report.client_status,
                           .message = report.message,
                           .code = report.code};
    scope->error_expiry = std::max(scope->error_expiry, query.now + std::min(*ttl, max_error_cache_ttl));
  }
  const CircuitBreaker& breaker = entry.get_breaker(query.caller);
  return was_degraded == breaker.is_degraded() ? std::nullopt : std::optional{breaker.get_state()};
}

void UpstreamHealthTracker::record_success(const HealthQuery& query, const CallReport& report,
                                           HealthEntry& entry) {
  entry.breaker.record_success(report.is_probe, query.now);
  entry.consecutive_failures = 0;
  entry.last_success = query.now;
  entry.last_successful_caller = query.caller;
  entry.success_credit.deposit(
      query.config.retry_budget,
      query.now < entry.saturation_expiry ? retries_per_saturated_success : retries_per_success, query.now);
  if (CallerHealth* own = entry.find_caller(query.caller)) {
    own->breaker.record_success(report.is_probe, query.now);
    own->failures_since_success = 0;
    own->last_success = query.now;
    if (own->breaker.get_failure_rate() < 0.01 && own->error_expiry <= query.now &&
        own->breaker.get_traffic_share(query.config.breaker, query.now) == 1 && !own->breaker.is_degraded()) {
      entry.callers.erase(query.caller);
    }
  }
}

void UpstreamHealthTracker::record_failure(const HealthQuery& query, const CallReport& report,
                                           HealthEntry& entry) {
  CallerHealth& own = entry.get_or_add_caller(query.caller);
  own.failures_since_success = std::min(own.failures_since_success + 1, budget_reset_failures);
  const FailureClass kind = report.failure->kind;
  if (!is_provider_failure(kind)) {
    if (report.is_probe) {
      entry.get_breaker(query.caller).abandon_probe();
    }
    return;
  }
  const bool is_other_caller = std::exchange(entry.last_failed_caller, query.caller) != query.caller;
  // One caller's failures do not reset the credit that others are earning.
  if ((is_other_caller || entry.last_successful_caller == query.caller) &&
      ++entry.consecutive_failures >= budget_reset_failures) {
    entry.success_credit = {};
  }
  const bool is_backlog_overload = kind == FailureClass::overloaded && query.now < entry.backlog_deadline;
  entry.saturation_expiry = is_backlog_overload ? query.now + saturation_ttl : entry.saturation_expiry;
  if (!report.is_probe && (report.is_repeat || is_backlog_overload)) {
    return;
  }
  if (!own.breaker.is_degraded() && (is_other_caller || (report.is_probe && entry.breaker.is_degraded()))) {
    entry.breaker.record_failure(query.config.breaker, report.is_probe, query.now);
  }
  const bool was_degraded = own.breaker.is_degraded();
  own.breaker.record_failure(query.config.breaker, report.is_probe, query.now);
  // A second caller's breaker, with no success since the first one opened, also confirms an outage.
  const auto is_unrefuted = [&](const auto& other) {
    return other.second.breaker.is_degraded() && other.second.breaker.get_change_time() >= entry.last_success;
  };
  if (!was_degraded && own.breaker.is_degraded() && !entry.breaker.is_degraded() &&
      std::ranges::count_if(entry.callers, is_unrefuted) > 1) {
    entry.breaker.open(1, query.now);
  }
}

std::optional<BreakerState> UpstreamHealthTracker::report_overdue(const HealthQuery& query) {
  const std::scoped_lock lock(mutex_);
  HealthEntry& entry = get_entry(query);
  CircuitBreaker& own = entry.get_or_add_caller(query.caller).breaker;
  const bool was_degraded = entry.get_breaker(query.caller).is_degraded();
  if (std::exchange(entry.last_overdue_caller, query.caller) != query.caller && !own.is_degraded()) {
    entry.breaker.record_overdue(query.config.breaker, query.now);
  }
  own.record_overdue(query.config.breaker, query.now);
  return !was_degraded && entry.get_breaker(query.caller).is_degraded() ? std::optional{BreakerState::open}
                                                                        : std::nullopt;
}

void UpstreamHealthTracker::report_exhausted_limit(const HealthQuery& query, Duration delay) {
  const std::scoped_lock lock(mutex_);
  HealthEntry& entry = get_entry(query);
  entry.cached_error = {.cause = AdmissionRejection::Cause::cached_error,
                        .kind = FailureClass::rate_limited,
                        .status = 429,
                        .message = "The provider's rate limit is exhausted until it resets."};
  entry.error_expiry = std::max(entry.error_expiry, query.now + std::min(delay, max_error_cache_ttl));
}

void UpstreamHealthTracker::report_headroom(const HealthQuery& query, double headroom) {
  const std::scoped_lock lock(mutex_);
  HealthEntry& entry = get_entry(query);
  entry.headroom = headroom;
  entry.headroom_expiry = query.now + headroom_ttl;
}

UpstreamHealthTracker::HealthStatus UpstreamHealthTracker::get_status(const HealthQuery& query) {
  const std::scoped_lock lock(mutex_);
  HealthEntry& entry = get_entry(query);
  const CircuitBreaker& breaker = entry.get_breaker(query.caller);
  const CallerHealth* own = entry.find_caller(query.caller);
  const bool has_cached_error =
      entry.error_expiry > query.now || (own != nullptr && own->error_expiry > query.now);
  const double headroom_share =
      entry.headroom_expiry > query.now ? std::clamp(entry.headroom / low_headroom, 0.05, 1.0) : 1;
  return {.is_degraded = breaker.is_degraded(),
          .is_mostly_healthy = breaker.is_mostly_healthy(),
          .failed_probes = breaker.get_failed_probe_count(),
          .last_failure = breaker.get_last_failure_time(),
          .traffic_share = has_cached_error
                               ? 0
                               : breaker.get_traffic_share(query.config.breaker, query.now) * headroom_share};
}

bool UpstreamHealthTracker::try_acquire_hedge(const HealthQuery& query) {
  const std::scoped_lock lock(mutex_);
  return hedge_budgets_[query.key.model].try_withdraw(query.config.hedging, query.caller, query.now);
}

void UpstreamHealthTracker::refund_hedge(const HealthQuery& query) {
  const std::scoped_lock lock(mutex_);
  hedge_budgets_[query.key.model].refund();
}

std::vector<UpstreamHealthTracker::HealthSnapshot> UpstreamHealthTracker::get_snapshots(
    MonotonicTime now) const {
  const std::scoped_lock lock(mutex_);
  std::vector<HealthSnapshot> snapshots;
  snapshots.reserve(entries_.size());
  for (const auto& [key, entry] : entries_) {
    HealthSnapshot& snapshot = snapshots.emplace_back(HealthSnapshot{.model = key.model});
    const auto add_state = [&](const Health& health, bool counts_breaker) {
      snapshot.breaker =
          counts_breaker && health.breaker.is_degraded() ? health.breaker.get_state() : snapshot.breaker;
      snapshot.cached_error = health.error_expiry > now ? health.cached_error.kind : snapshot.cached_error;
    };
    // One caller's breaker stands for the key, unless other callers are succeeding.
    for (const auto& [caller, own] : entry.callers) {
      add_state(own, entry.last_success <= std::max(own.breaker.get_change_time(), own.last_success));
    }
    add_state(entry, true);
  }
  return snapshots;
}

std::optional<AdmissionRejection> UpstreamHealthTracker::find_rejection(const HealthQuery& query,
                                                                        HealthEntry& entry) {
  const CallerHealth* own = entry.find_caller(query.caller);
  if (const Health& scope =
          own != nullptr && own->error_expiry > entry.error_expiry ? static_cast<const Health&>(*own) : entry;
      scope.error_expiry > query.now) {
    AdmissionRejection rejection = scope.cached_error;
    rejection.retry_after = scope.error_expiry - query.now;
    return rejection;
  }
  const CircuitBreaker& breaker = entry.get_breaker(query.caller);
  if (breaker.is_degraded()) {
    const bool is_admitted =
        breaker.get_probe_delay(query.config.breaker, query.has_alternative, query.now) == Duration{} ||
        (!query.has_alternative && breaker.get_admission_ratio() > min_admission_ratio &&
         (!query.is_retry || has_success_credit(query, entry)));
    return is_admitted ? std::nullopt : std::optional{make_breaker_rejection(breaker, query)};
  }
  if (query.is_retry && !has_success_credit(query, entry) &&
      !retry_budgets_[query.key.provider_hash].can_withdraw(query.config.retry_budget, query.caller,
                                                            query.now)) {
    return AdmissionRejection{.cause = AdmissionRejection::Cause::retry_budget,
                              .message = "The gateway's retry budget is exhausted."};
  }
  return std::nullopt;
}

/// A caller that only fails may not spend what others' successes have deposited.
bool UpstreamHealthTracker::has_success_credit(const HealthQuery& query, HealthEntry& entry) {
  const CallerHealth* own = entry.find_caller(query.caller);
  return (own == nullptr || own->failures_since_success < budget_reset_failures) &&
         entry.success_credit.can_withdraw(
             {.min_retries = 0, .refill_period = query.config.retry_budget.refill_period}, query.now);
}

UpstreamHealthTracker::HealthEntry& UpstreamHealthTracker::get_entry(const HealthQuery& query) {
  if (const auto existing = entries_.find(query.key); existing != entries_.end()) {
    return existing->second;
  }
  if (entries_.size() >= max_health_entries) {
    hedge_budgets_.clear();
    std::erase_if(entries_, [&](const auto& entry) {
      return !entry.second.breaker.is_degraded() && entry.second.callers.empty() &&
             entry.second.error_expiry <= query.now;
    });
    if (entries_.size() >= max_health_entries / 2) {
      entries_.clear();
    }
  }
  return entries_[query.key];
}

}  // namespace tsugi::admission
