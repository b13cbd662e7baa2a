#include "config/suggest.hpp"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/text.hpp"

namespace tsugi::config {
namespace {

constexpr std::size_t max_listed_names = 16;
constexpr std::size_t max_compared_length = 128;

std::size_t compute_edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), std::size_t{0});
  for (const char character : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t index = 1; index < row.size(); ++index) {
      const std::size_t substitution_cost = diagonal + (character == to[index - 1] ? 0 : 1);
      diagonal = std::exchange(row[index], std::min({substitution_cost, row[index] + 1, row[index - 1] + 1}));
    }
  }
  return row.back();
}

/// Returns the edit distance scaled to [0, 1], halved if one name contains the other (`url`, `base_url`).
double compute_normalized_distance(std::string_view input, std::string_view candidate) {
  const std::string a = to_lower(input.substr(0, max_compared_length));
  const std::string b = to_lower(candidate.substr(0, max_compared_length));
  const double distance = static_cast<double>(compute_edit_distance(a, b)) /
                          static_cast<double>(std::max({a.size(), b.size(), std::size_t{1}}));
  const bool is_substring = std::min(a.size(), b.size()) >= 3 && (contains(a, b) || contains(b, a));
  return is_substring ? distance / 2 : distance;
}

}  // namespace

std::string format_suggestion(std::string_view unknown, std::span<const std::string_view> known) {
  if (known.empty()) {
    return "";
  }
  const std::string_view nearest = std::ranges::min(
      known, {}, [&](std::string_view name) { return compute_normalized_distance(unknown, name); });
  if (compute_normalized_distance(unknown, nearest) <= 0.5) {
    return fmt::format("; did you mean \"{}\"?", nearest);
  }
  return fmt::format("; expected one of {}{}",
                     fmt::join(known.first(std::min(known.size(), max_listed_names)), ", "),
                     known.size() > max_listed_names ? ", ..." : "");
}

}  // namespace tsugi::config
