#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "core/attempt_record.hpp"
#include "store/schema.hpp"

namespace tsugi::store {

/// The type of a column, which determines the meaning of NULL.
enum class ColumnType : std::uint8_t {
  /// The serial or the node of a request id.
  id,
  /// NULL is 0.
  count,
  /// 1 or NULL.
  flag,
  /// NULL is absent.
  text,
  /// Milliseconds since 1970.
  time,
  /// Billionths of a dollar. NULL is unknown.
  money,
};

struct Column {
  std::string_view name;
  ColumnType type;
  bool is_primary_key = false;
  /// A text result is a view into the record.
  Cell (*get)(const AttemptRecord&);
  /// Not called for NULL. Returns false if the cell is invalid for this column.
  bool (*set)(AttemptRecord&, const Cell&);
};

/// The column definitions used to create, insert into, read and export the table `attempts`.
std::span<const Column> get_ledger_columns();
/// "serial, node, step, ...".
std::string format_column_names(std::span<const Column> columns);

const Schema& get_ledger_schema();

}  // namespace tsugi::store
