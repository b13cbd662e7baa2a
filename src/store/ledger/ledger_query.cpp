#include "store/ledger/ledger_query.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tsugi::store {

std::int64_t to_first_serial(WallTime time) {
  return std::chrono::microseconds{time.time_since_epoch()}.count();
}

WallTime get_request_time(RequestId request) {
  return WallTime{std::chrono::floor<Duration>(std::chrono::microseconds{request.sequence})};
}

const std::string& get_effective_model(const AttemptRecord& attempt) {
  return attempt.used_model.empty() ? attempt.requested_model : attempt.used_model;
}

SqlCondition make_sql_condition(const LedgerQuery& query) {
  SqlCondition condition{.sql = "serial BETWEEN ? AND ?",
                         .parameters = {query.serials.first, query.serials.last}};
  const auto add_in_clause = [&](std::string_view columns, const std::vector<std::string>& values) {
    if (!values.empty()) {
      condition.sql += fmt::format(" AND coalesce({}, '') IN ({})", columns,
                                   fmt::join(std::string(values.size(), '?'), ", "));
      condition.parameters.insert(condition.parameters.end(), values.begin(), values.end());
    }
  };
  add_in_clause("model_used, model_asked", query.models);
  add_in_clause("key", query.keys);
  add_in_clause("session", query.sessions);
  add_in_clause("class", query.classes);
  return condition;
}

}  // namespace tsugi::store
