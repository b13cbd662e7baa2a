#pragma once

#include <cstdint>
#include <string>

#include "cli/commands.hpp"
#include "cli/record.hpp"
#include "config/calendar.hpp"
#include "core/attempt_record.hpp"

// Shared by `tsugi ledger` and `tsugi explain`.

namespace tsugi::cli {

struct LedgerSources {
  std::vector<std::filesystem::path> paths;
  config::Calendar calendar;
};

/// Throws `UsageError` if a file is missing.
LedgerSources find_ledgers(const LedgerLocation& location);

/// "2026-03-01T09:30:00.250Z".
std::string format_utc_time(WallTime time);

/// The attempt's class; "cancelled" if it has none because hedging cancelled it; otherwise `placeholder`.
std::string_view get_class_label(const AttemptRecord& attempt, std::string_view placeholder = "-");

/// The repair or the ending, with any wait.
std::string format_next_action(const AttemptRecord& attempt);

/// Every column of the ledger.
Record make_export_record(const AttemptRecord& attempt);

/// Token and cost totals of calls. Formatted values start with "~" if any part is an estimate.
class UsageTotals {
 public:
  UsageTotals() = default;
  explicit UsageTotals(const AttemptRecord& attempt);

  UsageTotals& operator+=(const UsageTotals& other);

  std::int64_t get_call_count() const { return call_count_; }
  std::string format_submitted() const;
  std::string format_billed_input() const;
  std::string format_billed_output() const;
  std::string format_cost() const { return cost_.format_amount(); }
  std::string format_repair_cost() const { return repair_cost_.format_amount(); }
  /// Explains the markers in the formatted values; empty if there are none.
  std::string format_legend() const;
  /// Appends the totals as numbers, with flags instead of markers.
  void append_to(Record& record) const;

 private:
  struct CostTotal {
    Money amount;
    bool estimated = false;
    bool priced = false;
    /// Tokens were billed by a model that has no price.
    bool unpriced = false;

    CostTotal& operator+=(const CostTotal& other);
    bool is_unknown() const { return unpriced && !priced; }
    std::string format_amount() const;
  };

  std::int64_t call_count_ = 0;
  Tokens submitted_;
  bool submitted_estimated_ = false;
  Usage billed_;
  bool billed_estimated_ = false;
  CostTotal cost_;
  CostTotal repair_cost_;
};

}  // namespace tsugi::cli
