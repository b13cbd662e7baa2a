#include "cli/ledger_view.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include "config/load.hpp"
#include "store/ledger/ledger_columns.hpp"

namespace tsugi::cli {
namespace {

std::string mark_estimate(bool estimated, const std::string& text) {
  return estimated ? "~" + text : text;
}

Field make_column_field(const store::Column& column, const store::Cell& cell) {
  const auto* stored = std::get_if<std::int64_t>(&cell);
  const std::int64_t number = stored != nullptr ? *stored : 0;
  const auto* text = std::get_if<std::string_view>(&cell);
  std::string title(column.name);
  switch (column.type) {
    case store::ColumnType::flag:
      return {title, number != 0};
    case store::ColumnType::time:
      return {title, format_utc_time(WallTime{Duration{number}})};
    case store::ColumnType::text:
      return make_text_field(title, text != nullptr ? *text : "");
    case store::ColumnType::money:
      return {title + "_usd", stored != nullptr ? Field::Value{Money{number}} : Field::Value{}};
    case store::ColumnType::id:
    case store::ColumnType::count:
      break;
  }
  return {title, number};
}

}  // namespace

LedgerSources find_ledgers(const LedgerLocation& location) {
  LedgerSources ledgers{.paths = location.stores};
  if (!location.config.empty() || ledgers.paths.empty()) {
    const auto settings = location.config.empty() ? config::make_default_settings(config::get_process_env)
                                                  : config::load_settings_without_secrets(
                                                        location.config, config::get_process_env);
    ledgers.calendar = settings->spend.calendar;
    if (ledgers.paths.empty()) {
      ledgers.paths.push_back(settings->store.path);
    }
  }
  for (const std::filesystem::path& path : ledgers.paths) {
    if (!std::filesystem::exists(path)) {
      throw UsageError(fmt::format(
          "there is no ledger at {}; `tsugi serve` creates it, and --config or --store names another",
          path.string()));
    }
  }
  return ledgers;
}

std::string format_utc_time(WallTime time) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(time);
  return fmt::format("{:%FT%T}.{:03}Z", fmt::gmtime(std::time_t{seconds.time_since_epoch().count()}),
                     (time - seconds).count());
}

std::string_view get_class_label(const AttemptRecord& attempt, std::string_view placeholder) {
  if (attempt.outcome) {
    return name(*attempt.outcome);
  }
  return attempt.repair == Repair::hedge && !attempt.used_model.empty() ? "cancelled" : placeholder;
}

std::string format_next_action(const AttemptRecord& attempt) {
  if (attempt.repair == Repair::wait) {
    return fmt::format("wait {}", to_string(attempt.wait));
  }
  const std::string_view action = attempt.repair   ? name(*attempt.repair)
                                  : attempt.ending ? name(*attempt.ending)
                                                   : "-";
  return attempt.wait > Duration{} ? fmt::format("{}, wait {}", action, to_string(attempt.wait))
                                   : std::string(action);
}

Record make_export_record(const AttemptRecord& attempt) {
  Record record{make_text_field("request", to_string(attempt.request)),
                make_text_field("parent", attempt.parent ? to_string(*attempt.parent) : "")};
  for (const store::Column& column : store::get_ledger_columns()) {
    if (column.type != store::ColumnType::id) {
      record.push_back(make_column_field(column, column.get(attempt)));
    }
  }
  return record;
}

UsageTotals::CostTotal& UsageTotals::CostTotal::operator+=(const CostTotal& other) {
  amount += other.amount;
  estimated |= other.estimated;
  priced |= other.priced;
  unpriced |= other.unpriced;
  return *this;
}

std::string UsageTotals::CostTotal::format_amount() const {
  return is_unknown() ? "?" : mark_estimate(estimated, to_string(amount)) + (unpriced ? "+?" : "");
}

UsageTotals::UsageTotals(const AttemptRecord& attempt)
    : call_count_(1),
      submitted_(attempt.sent_tokens),
      submitted_estimated_(attempt.is_sent_estimated),
      billed_(attempt.billed_usage),
      billed_estimated_(attempt.is_billed_estimated),
      cost_{.amount = attempt.cost.value_or(Money{}),
            .estimated = attempt.cost && attempt.is_billed_estimated,
            .priced = attempt.cost.has_value(),
            .unpriced = !attempt.cost && attempt.billed_usage != Usage{}},
      repair_cost_(attempt.is_repair_cost ? cost_ : CostTotal{}) {}

UsageTotals& UsageTotals::operator+=(const UsageTotals& other) {
  call_count_ += other.call_count_;
  submitted_ += other.submitted_;
  submitted_estimated_ |= other.submitted_estimated_;
  billed_ += other.billed_;
  billed_estimated_ |= other.billed_estimated_;
  cost_ += other.cost_;
  repair_cost_ += other.repair_cost_;
  return *this;
}

void UsageTotals::append_to(Record& record) const {
  const auto to_field_value = [](const CostTotal& total) {
    return total.is_unknown() ? Field::Value{} : Field::Value{total.amount};
  };
  record.insert(record.end(), {{"calls", call_count_},
                               {"submitted_tokens", submitted_.count()},
                               {"billed_all_input", billed_.get_total_input().count()},
                               {"billed_output", billed_.output.count()},
                               {"cost_usd", to_field_value(cost_)},
                               {"repair_cost_usd", to_field_value(repair_cost_)},
                               {"submitted_estimated", submitted_estimated_},
                               {"billed_estimated", billed_estimated_},
                               {"unpriced", cost_.unpriced}});
}

std::string UsageTotals::format_submitted() const {
  return mark_estimate(submitted_estimated_, to_string(submitted_));
}

std::string UsageTotals::format_billed_input() const {
  return mark_estimate(billed_estimated_, to_string(billed_.get_total_input()));
}

std::string UsageTotals::format_billed_output() const {
  return mark_estimate(billed_estimated_, to_string(billed_.output));
}

std::string UsageTotals::format_legend() const {
  return fmt::format("{}{}", submitted_estimated_ || billed_estimated_ ? "~ includes an estimate.\n" : "",
                     cost_.unpriced ? "? stands for calls to a model that has no price.\n" : "");
}

}  // namespace tsugi::cli
