#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tsugi::cli {

/// `text` with control characters and direction overrides as `\uNNNN`, and bytes that are not
/// UTF-8 as U+FFFD. A line of JSON keeps its meaning.
std::string escape_for_terminal(std::string_view text);

/// Rows in aligned columns. Every cell goes through `escape_for_terminal`.
class TextTable {
 public:
  enum class Align : std::uint8_t { left, right };
  struct Column {
    std::string title;
    Align align = Align::left;
  };

  explicit TextTable(const std::vector<Column>& columns);

  /// Missing cells are left empty.
  void add_row(std::vector<std::string> cells);
  /// The titles and the rows. Each line starts with `indent` and ends with a newline.
  std::string str(std::string_view indent = "") const;

 private:
  std::vector<Align> alignments_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace tsugi::cli
