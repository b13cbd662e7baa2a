#include <utility>

#include <fmt/format.h>

#include "cli/ledger_filter.hpp"
#include "cli/ledger_totals.hpp"
#include "cli/model_cells.hpp"
#include "store/ledger/ledger_reader.hpp"

namespace tsugi::cli {
namespace {

void export_rows(store::LedgerReader reader, const store::LedgerQuery& query, bool csv) {
  if (csv) {
    print_csv_header(make_export_record({}));
  }
  reader.for_each(query, [&](const AttemptRecord& attempt) {
    (csv ? print_csv_line : print_json_line)(make_export_record(attempt));
  });
}

/// Prints page by page, since aligning a table requires all of its rows in memory.
void print_rows(store::LedgerReader reader, const store::LedgerQuery& query) {
  constexpr std::int64_t rows_per_page = 1000;
  using enum TextTable::Align;
  const TextTable empty_table({{"started"},
                               {"request"},
                               {"step", right},
                               {"key"},
                               {"session"},
                               {"model"},
                               {"class"},
                               {"took", right},
                               {"cost", right},
                               {"then"}});
  TextTable page = empty_table;
  UsageTotals total;
  reader.for_each(query, [&](const AttemptRecord& attempt) {
    if (total.get_call_count() > 0 && total.get_call_count() % rows_per_page == 0) {
      fmt::print("{}\n", std::exchange(page, empty_table).str());
    }
    const UsageTotals usage(attempt);
    total += usage;
    page.add_row({format_utc_time(attempt.start_time), to_string(attempt.request),
                  std::to_string(attempt.attempt_number), attempt.client_key, attempt.session,
                  format_model_label(store::get_effective_model(attempt), attempt.deployment),
                  std::string(get_class_label(attempt)), to_string(attempt.latency), usage.format_cost(),
                  format_next_action(attempt)});
  });
  fmt::print("{}{}", page.str(), total.format_legend());
}

}  // namespace

int run_command(const LedgerOptions& options) {
  const LedgerSources ledgers = find_ledgers(options.location);
  const store::LedgerQuery query = make_ledger_query(options, ledgers.calendar);
  if (!options.group_by.empty()) {
    print_groups(ledgers, query, options);
  } else if (options.json || options.csv) {
    export_rows(store::LedgerReader(ledgers.paths), query, options.csv);
  } else if (options.rows) {
    print_rows(store::LedgerReader(ledgers.paths), query);
  } else {
    print_overview(ledgers, query);
  }
  return exit_ok;
}

}  // namespace tsugi::cli
