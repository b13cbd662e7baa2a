#include <utility>

#include <fmt/chrono.h>

#include "cli/ledger_filter.hpp"
#include "cli/ledger_totals.hpp"
#include "store/ledger/ledger_aggregate.hpp"

namespace tsugi::cli {
namespace {

enum class Dimension : std::uint8_t { day, model, deployment, key, session, outcome };

constexpr auto get_names(Dimension /*tag*/) {
  return make_names("day", "model", "deployment", "key", "session", "class");
}

/// A group's value in each dimension.
using Labels = std::vector<std::string>;

struct Group {
  RequestTotals requests;
  UsageTotals calls;

  Group& operator+=(const Group& other) {
    requests += other.requests;
    calls += other.calls;
    return *this;
  }
};

class Grouping {
 public:
  Grouping(std::vector<Dimension> dimensions, config::Calendar calendar)
      : dimensions_(std::move(dimensions)), calendar_(std::move(calendar)), labels_(dimensions_.size()) {}

  void add(const AttemptRecord& attempt) {
    for (std::size_t index = 0; index < dimensions_.size(); ++index) {
      labels_[index] = get_label(dimensions_[index], attempt);
    }
    Group& group = groups_[labels_];
    if (!attempt.parent) {
      group.requests.add(attempt);
    }
    if (!attempt.used_model.empty()) {
      group.calls += UsageTotals(attempt);
    }
  }

  Grouping& operator+=(const Grouping& other) {
    merge_sums(groups_, other.groups_);
    return *this;
  }

  const std::map<Labels, Group>& get_groups() const { return groups_; }

 private:
  std::string_view get_label(Dimension dimension, const AttemptRecord& attempt) {
    switch (dimension) {
      case Dimension::day:
        return format_day(calendar_.get_day(store::get_request_time(attempt.request)));
      case Dimension::model:
        return store::get_effective_model(attempt);
      case Dimension::deployment:
        return attempt.deployment;
      case Dimension::key:
        return attempt.client_key;
      case Dimension::session:
        return attempt.session;
      case Dimension::outcome:
        break;
    }
    return get_class_label(attempt, "");
  }

  std::string_view format_day(Day day) {
    if (std::exchange(day_, day) != day) {
      day_text_ = fmt::format("{:%F}",
                              fmt::gmtime(std::time_t{std::chrono::seconds{day.time_since_epoch()}.count()}));
    }
    return day_text_;
  }

  std::vector<Dimension> dimensions_;
  config::Calendar calendar_;
  std::map<Labels, Group> groups_;
  // Cached from the previous row, to avoid allocation and formatting per row.
  Labels labels_;
  std::optional<Day> day_;
  std::string day_text_;
};

std::vector<Dimension> parse_dimensions(const std::vector<std::string>& titles) {
  std::vector<Dimension> dimensions;
  for (const std::string& title : titles) {
    if (std::ranges::count(titles, title) > 1) {
      throw UsageError(fmt::format("--by: \"{}\" is given twice", title));
    }
    dimensions.push_back(parse_enum_option<Dimension>("--by", title));
  }
  return dimensions;
}

Record make_group_record(const std::vector<std::string>& titles, const Labels& labels, const Group& group) {
  Record record;
  std::ranges::transform(titles, labels, std::back_inserter(record), make_text_field);
  for (const auto& [title, count] : group.requests.get_named_counts()) {
    record.push_back({title, count});
  }
  group.calls.append_to(record);
  return record;
}

void print_group_table(const std::vector<std::string>& titles, const Grouping& grouping,
                       const std::string& zone) {
  using enum TextTable::Align;
  std::vector<TextTable::Column> columns;
  columns.reserve(titles.size());
  for (const std::string& title : titles) {
    columns.push_back({title == name(Dimension::day) ? fmt::format("day ({})", zone) : title});
  }
  columns.insert(columns.end(), {{"requests", right}, {"rescued", right}, {"failed", right}});
  TextTable table(make_usage_columns(columns));
  const auto add_row = [&](Labels cells, const Group& group) {
    cells.resize(titles.size());
    const RequestTotals& sum = group.requests;
    for (const std::int64_t count :
         {sum.requests, sum.recovered, sum.endings[static_cast<std::size_t>(Ending::failed)]}) {
      cells.push_back(std::to_string(count));
    }
    table.add_row(make_usage_cells(std::move(cells), group.calls));
  };
  Group total;
  for (const auto& [labels, group] : grouping.get_groups()) {
    Labels display_labels = labels;
    std::ranges::replace(display_labels, std::string(), std::string("-"));
    add_row(std::move(display_labels), group);
    total += group;
  }
  add_row({"total"}, total);
  fmt::print("{}{}", table.str(), total.calls.format_legend());
}

}  // namespace

void print_groups(const LedgerSources& ledgers, const store::LedgerQuery& query,
                  const LedgerOptions& options) {
  // Deployments, keys, sessions and classes are in the columns of those names.
  std::vector<std::string_view> columns(options.group_by.begin(), options.group_by.end());
  std::ranges::replace(columns, name(Dimension::model), std::string_view{"model_asked"});
  if (std::ranges::count(columns, name(Dimension::outcome)) > 0) {
    columns.emplace_back("repair");
  }
  const Grouping grouping =
      store::aggregate_ledger(ledgers.paths, make_totals_query(query, columns),
                              Grouping(parse_dimensions(options.group_by), ledgers.calendar));
  if (!options.json && !options.csv) {
    print_group_table(options.group_by, grouping, ledgers.calendar.get_zone_name());
    return;
  }
  if (options.csv) {
    print_csv_header(make_group_record(options.group_by, Labels(options.group_by.size()), {}));
  }
  for (const auto& [labels, group] : grouping.get_groups()) {
    (options.csv ? print_csv_line : print_json_line)(make_group_record(options.group_by, labels, group));
  }
}

}  // namespace tsugi::cli
