#include "config/sections.hpp"

namespace tsugi::config {
namespace {

constexpr int max_call_limit = 1'000'000'000;
/// A circuit breaker's failure rate reflects about this many calls.
constexpr int max_breaker_window = 64;

void read_breaker(const Table& table, CircuitBreakerConfig& config) {
  assign(config.cooldown, table.get_duration("cooldown"));
  assign(config.consecutive_failures, table.get_int("failures_in_a_row", 1, max_call_limit));
  assign(config.failure_rate, table.get_number("failure_rate", 0.01, 1));
  assign(config.min_calls, table.get_int("least_calls", 1, max_breaker_window));
}

void read_retry_budget(const Table& table, RetryBudgetConfig& config) {
  assign(config.min_retries, table.get_int("floor", 0, max_call_limit));
  assign(config.refill_period, table.get_duration("refill"));
  assign(config.ratio, table.get_number("ratio", 0, 100));
}

void read_hedging(const Table& table, HedgingConfig& config) {
  assign(config.enabled, table.get_bool("enabled"));
  assign(config.min_delay, table.get_duration("min_delay"));
  assign(config.max_ratio, table.get_number("max_ratio", 0, 1));
}

void read_queue(const Table& table, QueueConfig& config) {
  assign(config.capacity, table.get_int("size", 0, 100'000));
  assign(config.max_wait, table.get_duration("max_wait", Duration{}));
  assign(config.switch_after, table.get_duration("switch_after", Duration{}));
}

}  // namespace

RateLimitConfig read_limits(const Table& table) {
  return {.requests_per_minute = table.get_int64("requests_per_minute", 1, max_call_limit),
          .tokens_per_minute = table.get_tokens("tokens_per_minute"),
          .max_concurrent = table.get_int64("max_concurrent", 1, max_call_limit)};
}

void read_admission(const Table& root, Settings& settings) {
  read_breaker(root.get_table("breaker"), settings.health.breaker);
  read_retry_budget(root.get_table("recovery").get_table("retry_budget"), settings.health.retry_budget);
  read_hedging(root.get_table("recovery").get_table("hedging"), settings.health.hedging);
  read_queue(root.get_table("queue"), settings.queue);
}

}  // namespace tsugi::config
