#include <algorithm>

#include <fmt/format.h>
#include <re2/re2.h>

#include "config/sections.hpp"

namespace tsugi::config {
namespace {

constexpr int max_attempt_limit = 100;

void read_policy(const Table& table, Policy& policy) {
  assign(policy.backoff, table.get_duration("backoff", Duration{}));
  policy.max_backoff =
      table.get_duration("max_backoff", Duration{}).value_or(std::max(policy.max_backoff, policy.backoff));
  if (policy.max_backoff < policy.backoff) {
    table.add_error("max_backoff",
                    fmt::format("must not be less than backoff, {}", to_string(policy.backoff)));
  }
  assign(policy.deadline, table.get_duration("deadline"));
  assign(policy.max_attempts, table.get_int("max_attempts", 1, max_attempt_limit));
  assign(policy.switch_after, table.get_int("switch_after", 1, max_attempt_limit));
  assign(policy.max_retry_after, table.get_duration("switch_after_hint", Duration{}));
  assign(policy.max_output_factor, table.get_int("max_output_factor", 1, 1000));
  assign(policy.intentional_cap_threshold, table.get_tokens("deliberate_cap", Tokens{}));
  assign(policy.keep_messages, table.get_int("keep_messages", 1, 10'000));
  assign(policy.prefer_larger_window, table.get_bool("prefer_larger_window"));
  assign(policy.max_summary_calls, table.get_int("max_summary_calls", 1, 10'000));
  assign(policy.summary_ttl, table.get_duration("summary_life"));
}

void read_retry_limits(const Table& table, RetryLimitsByClass& limits) {
  using enum FailureClass;
  // The other classes are never repaired on the same model.
  for (const FailureClass kind : {overloaded, server_error, rate_limited, timeout, context_too_long,
                                  output_budget_too_large, output_truncated, stream_broken}) {
    assign(limits[kind], table.get_int(name(kind), 0, max_attempt_limit));
  }
}

ClassifierRule read_rule(const Table& table) {
  ClassifierRule rule{.pattern = table.get_string("pattern").value_or(""),
                      .status = table.get_int("status", 100, 599)};
  if (rule.pattern.empty() && !table.has("status")) {
    table.add_error("pattern", "a rule needs a pattern, a status or both");
  }
  RE2::Options options(RE2::Quiet);
  options.set_case_sensitive(false);
  if (const RE2 compiled(rule.pattern, options); !compiled.ok()) {
    table.add_error("pattern", fmt::format("is not an RE2 pattern: {}", compiled.error()));
  }
  assign(rule.kind, table.require("class").get_enum<FailureClass>("class"));
  if (rule.kind == FailureClass::ok) {
    table.add_error("class", "an error cannot be classified as ok");
  }
  return rule;
}

}  // namespace

void read_timeouts(const Table& table, Timeouts& timeouts) {
  assign(timeouts.connect, table.get_duration("connect_timeout"));
  assign(timeouts.reply, table.get_duration("reply_timeout"));
  assign(timeouts.first_output, table.get_duration("first_output_timeout"));
  assign(timeouts.idle, table.get_duration("idle_timeout"));
}

void read_recovery(const Table& root, Settings& settings) {
  const Table table = root.get_table("recovery");
  read_policy(table, settings.policy);
  read_timeouts(table, settings.timeouts);
  read_retry_limits(table.get_table("budgets"), settings.policy.retry_limits);
  for (const Table& rule : table.get_tables("rules")) {
    settings.rules.push_back(read_rule(rule));
  }
}

}  // namespace tsugi::config
