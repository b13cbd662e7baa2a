#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/units.hpp"

namespace tsugi::cli {

struct Field {
  using Value = std::variant<std::monostate, bool, std::int64_t, Money, std::string>;

  /// Never user input, so it needs no escaping.
  std::string name;
  Value value;
};

/// One line of an export.
using Record = std::vector<Field>;

/// An empty `text` becomes null.
Field make_text_field(std::string name, std::string_view text);

// Each prints one line to standard output, escaped for a terminal.

void print_json_line(const Record& record);
void print_csv_header(const Record& record);
/// Text is quoted, and escaped against spreadsheet formula injection.
void print_csv_line(const Record& record);

}  // namespace tsugi::cli
