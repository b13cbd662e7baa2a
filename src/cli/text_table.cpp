#include "cli/text_table.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "core/text.hpp"
#include "json/escape.hpp"

namespace tsugi::cli {
namespace {

/// Width in terminal columns, derived from fmt's padding, which accounts for wide characters.
std::size_t get_display_width(std::string_view text) {
  const std::size_t padding = fmt::formatted_size("{:{}}", text, text.size() + 1) - text.size();
  return text.size() + 1 - padding;
}

/// C0 and C1 controls, line and paragraph separators, and direction overrides.
bool is_control(std::uint32_t code) {
  return code < 0x20 || (code >= 0x7F && code <= 0x9F) || (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069);
}

}  // namespace

std::string escape_for_terminal(std::string_view text) {
  if (std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; })) {
    return std::string(text);
  }
  const std::string well_formed = json::unescape({json::escape(text)});
  std::string escaped;
  for (std::string_view rest = well_formed; !rest.empty();) {
    const std::string_view start = rest;
    const std::uint32_t code = consume_utf8_code_point(rest);
    escaped += is_control(code) ? fmt::format("\\u{:04x}", code)
                                : std::string(start.substr(0, start.size() - rest.size()));
  }
  return escaped;
}

TextTable::TextTable(const std::vector<Column>& columns) {
  std::vector<std::string> titles;
  for (const Column& column : columns) {
    titles.push_back(column.title);
    alignments_.push_back(column.align);
  }
  add_row(std::move(titles));
}

void TextTable::add_row(std::vector<std::string> cells) {
  cells.resize(alignments_.size());
  std::ranges::transform(cells, cells.begin(), escape_for_terminal);
  rows_.push_back(std::move(cells));
}

std::string TextTable::str(std::string_view indent) const {
  std::vector<std::size_t> widths(alignments_.size());
  for (const auto& row : rows_) {
    for (std::size_t index = 0; index < row.size(); ++index) {
      widths[index] = std::max(widths[index], get_display_width(row[index]));
    }
  }
  std::string text;
  for (const auto& row : rows_) {
    std::string line(indent);
    for (std::size_t index = 0; index < row.size(); ++index) {
      const std::string padding(widths[index] - get_display_width(row[index]), ' ');
      line.append(alignments_[index] == Align::right ? padding + row[index] : row[index] + padding)
          .append("  ");
    }
    text.append(trim_end(line)).append("\n");
  }
  return text;
}

}  // namespace tsugi::cli
