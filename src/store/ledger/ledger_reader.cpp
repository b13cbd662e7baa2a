#include "store/ledger/ledger_reader.hpp"

#include <algorithm>
#include <tuple>

#include <fmt/format.h>

#include "store/ledger/ledger_columns.hpp"

namespace tsugi::store {
namespace {

using RowVisitor = std::function<void(const AttemptRecord&)>;

std::vector<Column> select_columns(const std::vector<std::string_view>& requested) {
  std::vector<Column> columns;
  std::ranges::copy_if(get_ledger_columns(), std::back_inserter(columns), [&](const Column& column) {
    return column.is_primary_key || requested.empty() || std::ranges::count(requested, column.name) > 0;
  });
  return columns;
}

/// One file's matching rows, in order.
class LedgerCursor {
 public:
  LedgerCursor(Database& file, const SqlCondition& condition, const std::vector<std::string_view>& requested)
      : file_(&file),
        columns_(select_columns(requested)),
        statement_(file, fmt::format("SELECT {} FROM attempts WHERE {} ORDER BY serial, node, step",
                                     format_column_names(columns_), condition.sql)) {
    int index = 0;
    for (const Cell& parameter : condition.parameters) {
      statement_.bind(++index, parameter);
    }
    advance();
  }

  bool is_done() const { return done_; }
  const AttemptRecord& get_row() const { return row_; }
  std::pair<RequestId, int> get_position() const { return {row_.request, row_.attempt_number}; }

  void advance() {
    done_ = !statement_.step();
    if (done_) {
      return;
    }
    row_ = {};
    int index = 0;
    for (const Column& column : columns_) {
      const Cell cell = statement_.get_cell(index++);
      if (!std::holds_alternative<std::monostate>(cell) && !column.set(row_, cell)) {
        file_->fail(fmt::format("{} has an unrecognized value in column \"{}\"", to_string(row_.request),
                                column.name));
      }
    }
  }

 private:
  const Database* file_;
  std::vector<Column> columns_;
  Statement statement_;
  AttemptRecord row_;
  bool done_ = false;
};

void merge_rows(std::vector<Database>& files, const SqlCondition& condition,
                const std::vector<std::string_view>& requested, const RowVisitor& visitor) {
  std::vector<LedgerCursor> cursors;
  cursors.reserve(files.size());
  for (Database& file : files) {
    cursors.emplace_back(file, condition, requested);
  }
  for (std::erase_if(cursors, std::mem_fn(&LedgerCursor::is_done)); !cursors.empty();
       std::erase_if(cursors, std::mem_fn(&LedgerCursor::is_done))) {
    const LedgerCursor& earliest = *std::ranges::min_element(cursors, {}, &LedgerCursor::get_position);
    const auto position = earliest.get_position();
    visitor(earliest.get_row());
    for (LedgerCursor& cursor : cursors) {
      if (cursor.get_position() == position) {
        cursor.advance();
      }
    }
  }
}

std::vector<AttemptRecord> read_rows_by_id(std::vector<Database>& files, std::string_view condition,
                                           RequestId id) {
  std::vector<AttemptRecord> rows;
  merge_rows(files, {.sql = std::string(condition), .parameters = {id.sequence, std::int64_t{id.node}}}, {},
             [&](const AttemptRecord& row) { rows.push_back(row); });
  return rows;
}

/// Start times are rounded, so on a near tie a summary call is ordered after the step that compacted.
int find_preceding_step(const AttemptRecord& summary, const std::vector<AttemptRecord>& steps) {
  constexpr Duration rounding{2};
  int step_number = 1;
  for (const AttemptRecord& step : steps) {
    if (summary.start_time - step.start_time >= (step.repair == Repair::compact ? Duration{} : rounding)) {
      step_number = step.attempt_number;
    }
  }
  return step_number;
}

}  // namespace

LedgerReader::LedgerReader(const std::filesystem::path& path) : LedgerReader(std::vector{path}) {}

LedgerReader::LedgerReader(const std::vector<std::filesystem::path>& paths) {
  for (const std::filesystem::path& path : paths) {
    files_.push_back(open_for_reading(path, get_ledger_schema()));
  }
}

void LedgerReader::for_each(const LedgerQuery& query, const RowVisitor& visitor) {
  merge_rows(files_, make_sql_condition(query), query.columns, visitor);
}

SerialRange LedgerReader::find_serial_range(SerialRange bounds) {
  std::vector<std::int64_t> endpoints;
  for (Database& file : files_) {
    for (const std::string_view order : {"ASC", "DESC"}) {
      Statement end(file, fmt::format("SELECT serial FROM attempts WHERE serial BETWEEN ? AND ?"
                                      " ORDER BY serial {} LIMIT 1",
                                      order));
      if (end.run({bounds.first, bounds.last})) {
        endpoints.push_back(end.get_integer(0));
      }
    }
  }
  return endpoints.empty()
             ? SerialRange{.first = 0, .last = -1}
             : SerialRange{.first = std::ranges::min(endpoints), .last = std::ranges::max(endpoints)};
}

std::vector<AttemptRecord> LedgerReader::read_attempts(RequestId request) {
  const std::vector<AttemptRecord> steps = read_rows_by_id(files_, "serial = ? AND node = ?", request);
  std::vector<AttemptRecord> rows = read_rows_by_id(files_, "parent_serial = ? AND parent_node = ?", request);
  rows.insert(rows.end(), steps.begin(), steps.end());
  std::ranges::sort(rows, {}, [&](const AttemptRecord& row) {
    const bool is_summary = row.request != request;
    return std::tuple(is_summary ? find_preceding_step(row, steps) : row.attempt_number, is_summary,
                      row.request, row.attempt_number);
  });
  return rows;
}

}  // namespace tsugi::store
