#include "report/dashboard/request_search.hpp"

#include <limits>
#include <vector>

#include <fmt/format.h>

#include "json/writer.hpp"
#include "store/ledger/ledger_columns.hpp"
#include "store/ledger/ledger_reader.hpp"

namespace tsugi::report {
namespace {

constexpr std::size_t page_size = 25;
constexpr std::int64_t max_scanned_rows = 50'000;

/// SQL conditions on a request's last row, indexed by `RequestFilter`.
constexpr std::array<std::string_view, enum_count<RequestFilter>> filter_conditions{
    "ending NOT NULL", "ending = 'answered' AND step > 1", "ending IN ('failed', 'blocked')",
    "ending = 'cut_short'",
    "ending IN ('answered', 'cut_short') AND slot IS NULL AND model_used != model_asked"};

constexpr std::string_view search_query = R"(
  SELECT serial, node FROM attempts AS final
  WHERE (serial, node) < (?1, ?2) AND serial >= ?3 AND parent_serial IS NULL AND {}
    AND (?4 = '' OR EXISTS (
      SELECT 1 FROM attempts WHERE serial = final.serial AND node = final.node
        AND instr(lower(printf('%s %s %s %s %s %s %s %s', session, key, model_asked, model_used, deployment,
                               class, repair, reason)), lower(?4))))
  ORDER BY serial DESC, node DESC)";

struct SearchPage {
  std::vector<RequestId> requests;
  std::optional<RequestId> next;
};

SearchPage find_page(const std::filesystem::path& ledger, const RequestSearch& search) {
  store::Database database = store::open_for_reading(ledger, store::get_ledger_schema());
  const RequestId before =
      search.before.value_or(RequestId{.sequence = std::numeric_limits<std::int64_t>::max()});
  SearchPage page;
  store::Statement scan_boundary(
      database, "SELECT serial FROM attempts WHERE serial < ? ORDER BY serial DESC LIMIT 1 OFFSET ?");
  if (scan_boundary.run({before.sequence, max_scanned_rows})) {
    page.next = RequestId{.sequence = scan_boundary.get_integer(0)};
  }
  store::Statement matches(
      database, fmt::format(search_query, filter_conditions.at(static_cast<std::size_t>(search.filter))));
  const std::int64_t min_serial = page.next.value_or(RequestId{}).sequence;
  for (bool has_row = matches.run({before.sequence, std::int64_t{before.node}, min_serial, search.text});
       has_row; has_row = matches.step()) {
    if (page.requests.size() == page_size) {
      page.next = page.requests.back();
      break;
    }
    page.requests.push_back(
        {.sequence = matches.get_integer(0), .node = static_cast<std::uint16_t>(matches.get_integer(1))});
  }
  return page;
}

/// Uses the ledger's column names as keys and omits NULLs.
void write_attempt(json::Writer& out, const AttemptRecord& attempt) {
  out.begin_object();
  for (const store::Column& column : store::get_ledger_columns()) {
    const store::Cell cell = column.type == store::ColumnType::id ? store::Cell{} : column.get(attempt);
    if (const auto* text = std::get_if<std::string_view>(&cell)) {
      out.add_member(column.name, *text);
    } else if (const auto* number = std::get_if<std::int64_t>(&cell)) {
      out.add_member(column.name, *number);
    }
  }
  out.end_object();
}

}  // namespace

std::string search_requests(const std::filesystem::path& ledger, const RequestSearch& search) {
  const auto request_id = RequestId::parse(search.text);
  const SearchPage page = request_id ? SearchPage{.requests = {*request_id}} : find_page(ledger, search);
  store::LedgerReader reader(ledger);
  std::string text;
  json::Writer out(text);
  out.begin_object().begin_array("requests");
  for (const RequestId request : page.requests) {
    if (const std::vector<AttemptRecord> attempts = reader.read_attempts(request); !attempts.empty()) {
      out.begin_object().add_member("id", to_string(request)).begin_array("attempts");
      for (const AttemptRecord& attempt : attempts) {
        write_attempt(out, attempt);
      }
      out.end_array().end_object();
    }
  }
  out.end_array();
  if (page.next) {
    out.add_member("next", to_string(*page.next));
  }
  out.end_object();
  return text;
}

}  // namespace tsugi::report
