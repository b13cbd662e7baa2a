#include "cli/ledger_totals.hpp"

namespace tsugi::cli {

void RequestTotals::add(const AttemptRecord& attempt) {
  attempts += attempt.used_model.empty() ? 0 : 1;
  requests += attempt.attempt_number == 1 ? 1 : 0;
  recovered += attempt.attempt_number > 1 && attempt.ending == Ending::answered ? 1 : 0;
  if (attempt.ending) {
    ++endings[static_cast<std::size_t>(*attempt.ending)];
  }
}

RequestTotals& RequestTotals::operator+=(const RequestTotals& other) {
  requests += other.requests;
  attempts += other.attempts;
  recovered += other.recovered;
  std::ranges::transform(endings, other.endings, endings.begin(), std::plus{});
  return *this;
}

std::vector<std::pair<std::string, std::int64_t>> RequestTotals::get_named_counts() const {
  const auto make_ending_count = [&](Ending ending) {
    return std::pair(std::string(name(ending)), endings[static_cast<std::size_t>(ending)]);
  };
  return {{"requests", requests},
          {"attempts", attempts},
          make_ending_count(Ending::answered),
          {"rescued", recovered},
          make_ending_count(Ending::truncated),
          make_ending_count(Ending::failed),
          make_ending_count(Ending::blocked),
          make_ending_count(Ending::client_disconnected)};
}

store::LedgerQuery make_totals_query(store::LedgerQuery query,
                                     const std::vector<std::string_view>& extra_columns) {
  query.columns = {"parent_serial",     "model_used",          "ending",
                   "submitted_tokens",  "submitted_estimated", "billed_input",
                   "billed_cache_read", "billed_cache_write",  "billed_cache_write_1h",
                   "billed_output",     "billed_estimated",    "cost",
                   "repair_cost"};
  query.columns.insert(query.columns.end(), extra_columns.begin(), extra_columns.end());
  return query;
}

std::vector<TextTable::Column> make_usage_columns(std::vector<TextTable::Column> leading) {
  for (const char* title : {"calls", "submitted", "billed in", "billed out", "cost", "repair cost"}) {
    leading.push_back({title, TextTable::Align::right});
  }
  return leading;
}

std::vector<std::string> make_usage_cells(std::vector<std::string> leading, const UsageTotals& sum) {
  leading.insert(leading.end(),
                 {std::to_string(sum.get_call_count()), sum.format_submitted(), sum.format_billed_input(),
                  sum.format_billed_output(), sum.format_cost(), sum.format_repair_cost()});
  return leading;
}

}  // namespace tsugi::cli
