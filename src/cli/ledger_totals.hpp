#pragma once

#include <array>
#include <map>

#include "cli/ledger_view.hpp"
#include "cli/text_table.hpp"
#include "store/ledger/ledger_query.hpp"

// The sums that `tsugi ledger` shows.

namespace tsugi::cli {

/// Client request counts by outcome.
struct RequestTotals {
  std::int64_t requests = 0;
  std::int64_t attempts = 0;
  std::int64_t recovered = 0;
  std::array<std::int64_t, enum_count<Ending>> endings{};

  void add(const AttemptRecord& attempt);
  RequestTotals& operator+=(const RequestTotals& other);
  /// Name and count pairs, in display order.
  std::vector<std::pair<std::string, std::int64_t>> get_named_counts() const;
};

template <class Key, class Sum>
void merge_sums(std::map<Key, Sum>& sums, const std::map<Key, Sum>& others) {
  for (const auto& [key, sum] : others) {
    sums[key] += sum;
  }
}

/// Restricts `query` to the columns that `RequestTotals` and `UsageTotals` need, plus `extra_columns`.
store::LedgerQuery make_totals_query(store::LedgerQuery query,
                                     const std::vector<std::string_view>& extra_columns);

/// Returns `leading` followed by the columns or cells of a `UsageTotals`.
std::vector<TextTable::Column> make_usage_columns(std::vector<TextTable::Column> leading);
std::vector<std::string> make_usage_cells(std::vector<std::string> leading, const UsageTotals& sum);

/// Prints requests by requested model, calls by model used, and session opening counts.
void print_overview(const LedgerSources& ledgers, const store::LedgerQuery& query);
/// Prints one line per group of `options.group_by`.
void print_groups(const LedgerSources& ledgers, const store::LedgerQuery& query,
                  const LedgerOptions& options);

}  // namespace tsugi::cli
