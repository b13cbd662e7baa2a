#include "cli/record.hpp"

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "cli/text_table.hpp"
#include "json/writer.hpp"

namespace tsugi::cli {
namespace {

bool starts_formula(std::string_view text) {
  constexpr auto prefixes = std::to_array<std::string_view>({"=", "+", "-", "@", "＝", "＋", "－", "＠"});
  text.remove_prefix(std::min(text.find_first_not_of(" \""), text.size()));
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return text.starts_with(prefix); });
}

struct CsvCellFormatter {
  std::string operator()(std::monostate /*null*/) const { return {}; }
  std::string operator()(bool flag) const { return flag ? "true" : "false"; }
  std::string operator()(std::int64_t number) const { return std::to_string(number); }
  std::string operator()(Money amount) const { return fmt::format("{:.9f}", to_dollars(amount)); }
  std::string operator()(const std::string& text) const {
    const std::string escaped = escape_for_terminal(text);
    std::string cell = "\"";
    for (std::size_t index = 0; index < escaped.size(); ++index) {
      // In many locales a spreadsheet starts a new cell at a semicolon.
      if ((index == 0 || escaped[index - 1] == ';') &&
          starts_formula(std::string_view{escaped}.substr(index))) {
        cell += '\'';
      }
      cell.append(escaped[index] == '"' ? 2 : 1, escaped[index]);
    }
    return cell + '"';
  }
};

struct JsonValueWriter {
  json::Writer* out;

  void operator()(std::monostate /*null*/) const { out->add_value(nullptr); }
  void operator()(Money amount) const { out->add_value(to_dollars(amount)); }
  void operator()(const std::string& text) const { out->add_value(std::string_view{text}); }
  void operator()(std::integral auto number) const { out->add_value(number); }
};

void print_csv_cells(const Record& record, std::string (*format_cell)(const Field&)) {
  std::string line;
  for (const Field& field : record) {
    line.append(&field == record.data() ? "" : ",").append(format_cell(field));
  }
  fmt::print("{}\r\n", line);
}

}  // namespace

Field make_text_field(std::string name, std::string_view text) {
  return {std::move(name), text.empty() ? Field::Value{} : Field::Value{std::string(text)}};
}

void print_json_line(const Record& record) {
  std::string line;
  json::Writer out(line);
  out.begin_object();
  for (const Field& field : record) {
    std::visit(JsonValueWriter{&out.add_key(field.name)}, field.value);
  }
  out.end_object();
  fmt::print("{}\n", escape_for_terminal(line));
}

void print_csv_header(const Record& record) {
  print_csv_cells(record, [](const Field& field) { return field.name; });
}

void print_csv_line(const Record& record) {
  print_csv_cells(record, [](const Field& field) { return std::visit(CsvCellFormatter{}, field.value); });
}

}  // namespace tsugi::cli
