#include "report/dashboard/activity.hpp"

#include <algorithm>

#include "store/ledger/ledger_columns.hpp"

namespace tsugi::report {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_models = 100;
/// The longest calendar day.
constexpr Duration retention = 25h;
constexpr Duration max_backfill_time = 250ms;

constexpr std::string_view slice_query =
    "SELECT model_asked, model_used, class, ending, step, slot, parent_serial, latency_ms, cost, repair_cost,"
    " repair FROM attempts WHERE serial >= ? * 1000 AND serial < ? * 1000";
enum SliceColumn : std::uint8_t {
  requested_column,
  used_column,
  class_column,
  ending_column,
  step_column,
  slot_column,
  parent_column,
  latency_column,
  cost_column,
  repair_cost_column,
  repair_column
};

WallTime round_down(WallTime time, Duration width) {
  return time - (time.time_since_epoch() % width);
}

/// `kind` is absent for a call that was cancelled by hedging, which is not a failure.
void aggregate_call(ActivityTotals& totals, const store::Statement& row, std::optional<FailureClass> kind) {
  const Money cost{row.get_integer(cost_column)};
  const bool ok = kind == FailureClass::ok;
  if (kind) {
    ++totals.classes.at(static_cast<std::size_t>(*kind));
  }
  totals.pinned_successes += ok && row.get_integer(slot_column) > 0 ? 1 : 0;
  totals.get_model_totals(row.get_text(used_column))
      .add({.calls = 1,
            .failures = kind && !ok ? 1 : 0,
            .latency = Duration{row.get_integer(latency_column)},
            .cost = cost});
}

void aggregate_request(ActivityTotals& totals, const store::Statement& row, Ending ending) {
  ++totals.endings.at(static_cast<std::size_t>(ending));
  totals.recovered += ending == Ending::answered && row.get_integer(step_column) > 1 ? 1 : 0;
  const bool served = ending == Ending::answered || ending == Ending::truncated;
  if (served && row.get_integer(slot_column) == 0 &&
      row.get_cell(used_column) != row.get_cell(requested_column) && !row.get_text(used_column).empty()) {
    ++totals.fallback_count;
    ++totals.get_model_totals(row.get_text(used_column)).served_as_fallback;
    ++totals.get_model_totals(row.get_text(requested_column)).served_by_fallback;
  }
}

void aggregate_row(ActivityTotals& totals, const store::Statement& row) {
  totals.slots_used += row.get_integer(slot_column) > 0 ? 1 : 0;
  totals.cost += Money{row.get_integer(cost_column)};
  totals.repair_cost += Money{row.get_integer(repair_cost_column) != 0 ? row.get_integer(cost_column) : 0};
  if (!row.get_text(used_column).empty()) {
    totals.unpriced_calls += row.get_cell(cost_column) == store::Cell{} ? 1 : 0;
    if (const auto kind = from_name<FailureClass>(row.get_text(class_column));
        kind || row.get_text(repair_column) == name(Repair::hedge)) {
      aggregate_call(totals, row, kind);
    }
  }
  if (const auto ending = from_name<Ending>(row.get_text(ending_column));
      ending && row.get_integer(parent_column) == 0) {
    aggregate_request(totals, row, *ending);
  }
}

ActivityTotals read_slice(store::Statement& rows, WallTime start) {
  const std::int64_t from = start.time_since_epoch().count();
  ActivityTotals totals;
  for (bool has_row = rows.run({from, from + ActivityCache::slice_width.count()}); has_row;
       has_row = rows.step()) {
    aggregate_row(totals, rows);
  }
  return totals;
}

/// A row is keyed by its request's start time, but written when its call ends. So a slice is re-read at
/// increasing intervals until it is an hour old.
bool is_stale(WallTime start, WallTime read_at, WallTime now) {
  const Duration age = read_at - (start + ActivityCache::slice_width);
  return age < 1h && now - read_at >= age / 4;
}

}  // namespace

void ModelTotals::add(const ModelTotals& other) {
  calls += other.calls;
  failures += other.failures;
  served_as_fallback += other.served_as_fallback;
  served_by_fallback += other.served_by_fallback;
  latency += other.latency;
  cost += other.cost;
}

ModelTotals& ActivityTotals::get_model_totals(std::string_view name) {
  if (const auto it = models.find(name); it != models.end()) {
    return it->second;
  }
  return models[std::string{models.size() < max_models ? name : "(other models)"}];
}

void ActivityTotals::add(const ActivityTotals& other) {
  std::ranges::transform(endings, other.endings, endings.begin(), std::plus{});
  std::ranges::transform(classes, other.classes, classes.begin(), std::plus{});
  recovered += other.recovered;
  fallback_count += other.fallback_count;
  slots_used += other.slots_used;
  pinned_successes += other.pinned_successes;
  unpriced_calls += other.unpriced_calls;
  cost += other.cost;
  repair_cost += other.repair_cost;
  for (const auto& [name, totals] : other.models) {
    get_model_totals(name).add(totals);
  }
}

bool ActivityCache::refresh(const Query& query, WallTime oldest) {
  store::Database database = store::open_for_reading(query.ledger, store::get_ledger_schema());
  store::Statement rows(database, slice_query);
  // Counts only time spent on uncached slices, so that every refresh makes progress.
  std::chrono::steady_clock::duration elapsed{};
  for (WallTime start = round_down(query.now, slice_width); start >= oldest; start -= slice_width) {
    if (const auto it = slices_.find(start); it == slices_.end()) {
      if (elapsed > max_backfill_time) {
        return false;
      }
      const auto read_start = std::chrono::steady_clock::now();
      slices_[start] = {.read_at = query.now, .totals = read_slice(rows, start)};
      elapsed += std::chrono::steady_clock::now() - read_start;
    } else if (is_stale(start, it->second.read_at, query.now)) {
      it->second = {.read_at = query.now, .totals = read_slice(rows, start)};
    }
  }
  return true;
}

Activity ActivityCache::read(const Query& query) {
  const std::scoped_lock lock(mutex_);
  const WallTime oldest = query.now - retention;
  slices_.erase(slices_.begin(), query.ledger == ledger_ ? slices_.lower_bound(oldest) : slices_.end());
  ledger_ = query.ledger;

  Activity activity{.start = round_down(query.now, query.bar_width) - query.bar_width * (query.bars - 1),
                    .bar_width = query.bar_width,
                    .bars = std::vector<ActivityTotals>(static_cast<std::size_t>(query.bars)),
                    .complete = refresh(query, oldest)};
  for (const auto& [start, slice] : slices_) {
    if (start >= activity.start && start <= query.now) {
      activity.bars.at(static_cast<std::size_t>((start - activity.start) / query.bar_width))
          .add(slice.totals);
      activity.total.add(slice.totals);
    }
    if (query.is_today(start)) {
      activity.today.add(slice.totals);
    }
  }
  return activity;
}

}  // namespace tsugi::report
