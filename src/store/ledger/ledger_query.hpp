#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "core/attempt_record.hpp"
#include "store/sqlite.hpp"

namespace tsugi::store {

/// An inclusive range of request id serials, which corresponds to a time range.
struct SerialRange {
  std::int64_t first = 0;
  std::int64_t last = std::numeric_limits<std::int64_t>::max();
};

/// The lowest serial that a request started at `time` can have.
std::int64_t to_first_serial(WallTime time);
WallTime get_request_time(RequestId request);

/// Returns `model_used`, or the requested model if no call was made.
const std::string& get_effective_model(const AttemptRecord& attempt);

/// Row filter. A row must match one value of each non-empty list; "" matches NULL.
struct LedgerQuery {
  SerialRange serials;
  /// Compared with `get_effective_model`.
  std::vector<std::string> models;
  std::vector<std::string> keys;
  std::vector<std::string> sessions;
  std::vector<std::string> classes;
  /// The columns to read besides the primary key; empty for all. Fewer columns are faster.
  std::vector<std::string_view> columns;
};

struct SqlCondition {
  std::string sql;
  std::vector<Cell> parameters;
};

/// The text parameters of the result are views into `query`.
SqlCondition make_sql_condition(const LedgerQuery& query);

}  // namespace tsugi::store
