#include <fmt/format.h>

#include "cli/ledger_totals.hpp"
#include "store/ledger/ledger_aggregate.hpp"

namespace tsugi::cli {
namespace {

struct Overview {
  std::map<std::string, RequestTotals> by_requested_model;
  std::map<std::string, UsageTotals> by_used_model;
  std::int64_t slot_count = 0;
  std::int64_t slot_success_count = 0;
  std::int64_t sessionless_count = 0;

  void add(const AttemptRecord& attempt) {
    if (!attempt.parent) {
      by_requested_model[attempt.requested_model].add(attempt);
    }
    if (!attempt.used_model.empty()) {
      by_used_model[attempt.used_model] += UsageTotals(attempt);
    }
    slot_count += attempt.opening_slot > 0 ? 1 : 0;
    slot_success_count += attempt.opening_slot > 0 && attempt.outcome == FailureClass::ok ? 1 : 0;
    const bool starts_generation = attempt.attempt_number == 1 && attempt.kind == CallKind::generation;
    sessionless_count += starts_generation && attempt.session.empty() ? 1 : 0;
  }

  Overview& operator+=(const Overview& other) {
    merge_sums(by_requested_model, other.by_requested_model);
    merge_sums(by_used_model, other.by_used_model);
    slot_count += other.slot_count;
    slot_success_count += other.slot_success_count;
    sessionless_count += other.sessionless_count;
    return *this;
  }
};

std::vector<TextTable::Column> make_request_columns() {
  std::vector<TextTable::Column> columns{{"model asked for"}};
  for (auto [title, count] : RequestTotals{}.get_named_counts()) {
    std::ranges::replace(title, '_', ' ');
    columns.push_back({title, TextTable::Align::right});
  }
  return columns;
}

std::vector<std::string> make_cells(const std::string& model, const RequestTotals& sum) {
  std::vector<std::string> row{model};
  for (const auto& [title, count] : sum.get_named_counts()) {
    row.push_back(std::to_string(count));
  }
  return row;
}

std::vector<std::string> make_cells(const std::string& model, const UsageTotals& sum) {
  return make_usage_cells({model}, sum);
}

/// Returns the total.
template <class Sum>
Sum print_totals_table(const std::map<std::string, Sum>& sums,
                       const std::vector<TextTable::Column>& columns) {
  TextTable table(columns);
  Sum total;
  for (const auto& [model, sum] : sums) {
    table.add_row(make_cells(model, sum));
    total += sum;
  }
  table.add_row(make_cells("total", total));
  fmt::print("{}\n", table.str());
  return total;
}

}  // namespace

void print_overview(const LedgerSources& ledgers, const store::LedgerQuery& query) {
  const Overview sums = store::aggregate_ledger(
      ledgers.paths, make_totals_query(query, {"model_asked", "kind", "session", "slot", "class"}),
      Overview{});
  if (sums.by_requested_model.empty() && sums.by_used_model.empty()) {
    fmt::print("The ledger holds no attempts to show.\n");
    return;
  }
  print_totals_table(sums.by_requested_model, make_request_columns());
  const UsageTotals total = print_totals_table(sums.by_used_model, make_usage_columns({{"model used"}}));
  fmt::print("Opening slots used: {}. Forced calls that succeeded: {}. Model calls with no session: {}.\n\n",
             sums.slot_count, sums.slot_success_count, sums.sessionless_count);
  fmt::print(
      "Rescued requests were answered after a repair. Calls include summary calls.\n"
      "Submitted tokens were sent, whether or not they were billed.\n{}",
      total.format_legend());
}

}  // namespace tsugi::cli
