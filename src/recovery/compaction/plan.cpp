#include "recovery/compaction/plan.hpp"

#include <algorithm>
#include <span>

#include <fmt/format.h>

namespace tsugi::recovery {
namespace {

constexpr Tokens reserved_summary_tokens{1'024};
/// A tool result truncated below this size is useless.
constexpr Tokens min_result_tokens{64};

/// Returns the largest per-result limit that removes `excess` tokens from `results`.
std::optional<Tokens> find_truncation_limit(std::vector<Tokens> results, Tokens excess) {
  std::ranges::sort(results, std::greater{});
  Tokens sum;
  for (std::size_t count = 1; count <= results.size(); ++count) {
    sum += results[count - 1];
    const Tokens limit = (sum - excess) / static_cast<std::int64_t>(count);
    if (count == results.size() || limit >= results[count]) {
      return limit >= min_result_tokens ? std::optional{limit} : std::nullopt;
    }
  }
  return std::nullopt;
}

/// Iterates over the valid split indexes of a history.
class SplitCursor {
 public:
  SplitCursor(const HistoryTokenCounts& counts, const CompactionLimits& limits)
      : counts_(counts), limits_(limits), remaining_(counts.compute_total()) {
    while (index_ < limits.summarized_count) {
      drop_entry();
    }
    dropped_ = {};
  }

  /// Returns false if the next split point is after `max_index`.
  bool advance(std::size_t max_index) {
    std::size_t next = index_ + 1;
    while (next <= max_index && next < counts_.entries.size() && !counts_.entries[next].is_split_point) {
      ++next;
    }
    if (next > max_index || next >= counts_.entries.size()) {
      return false;
    }
    while (index_ < next) {
      drop_entry();
    }
    return true;
  }

  /// Includes the tokens reserved for the summary.
  Tokens get_token_count() const {
    const Tokens new_summary_tokens = limits_.max_input_tokens
                                          ? std::min(reserved_summary_tokens, *limits_.max_input_tokens / 10)
                                          : Tokens{};
    return make_plan().retained_tokens + (dropped_ > Tokens{} ? new_summary_tokens : limits_.summary_tokens);
  }

  CompactionPlan make_plan() const {
    const bool summarizes = dropped_ > Tokens{} || limits_.summarized_count > 0;
    const bool keeps_user_text = counts_.user_text_index && *counts_.user_text_index < index_;
    return {.split_index = dropped_ > Tokens{} ? index_ : limits_.summarized_count,
            .dropped_tokens = dropped_,
            .retained_tokens = remaining_ + (summarizes ? counts_.quoted_task : Tokens{}) +
                               (keeps_user_text ? counts_.user_text_tokens : Tokens{})};
  }

 private:
  void drop_entry() {
    const HistoryTokenCounts::Entry& entry = counts_.entries[index_++];
    const Tokens freed = entry.pinned ? Tokens{} : entry.tokens;
    remaining_ -= freed;
    dropped_ += freed;
  }

  const HistoryTokenCounts& counts_;
  const CompactionLimits& limits_;
  std::size_t index_ = 0;
  Tokens remaining_;
  Tokens dropped_;
};

/// Truncates the retained tool results, if that brings the plan within `max_input_tokens`.
bool try_truncate_results(const HistoryTokenCounts& counts, const SplitCursor& cursor,
                          Tokens max_input_tokens, CompactionPlan& plan) {
  plan = cursor.make_plan();
  std::vector<Tokens> results;
  for (const HistoryTokenCounts::Entry& entry : std::span{counts.entries}.subspan(plan.split_index)) {
    results.insert(results.end(), entry.result_tokens.begin(), entry.result_tokens.end());
  }
  // If one result filled the context window, the next turn would overflow.
  for (const Tokens target : {max_input_tokens * 3 / 4, max_input_tokens}) {
    plan.max_result_tokens = find_truncation_limit(results, cursor.get_token_count() - target);
    if (plan.max_result_tokens) {
      plan.retained_tokens -= cursor.get_token_count() - target;
      return true;
    }
  }
  return false;
}

}  // namespace

Tokens HistoryTokenCounts::compute_total() const {
  Tokens sum = fixed;
  for (const Entry& entry : entries) {
    sum += entry.tokens;
  }
  return sum;
}

Result<CompactionPlan> plan_compaction(const HistoryTokenCounts& counts, const CompactionLimits& limits) {
  const std::size_t count = counts.entries.size();
  const SplitCursor initial(counts, limits);
  SplitCursor cursor(counts, limits);
  while (cursor.advance(count - std::min<std::size_t>(count, limits.keep_messages))) {
  }
  const auto is_within_limit = [&] {
    return limits.max_input_tokens ? cursor.get_token_count() <= *limits.max_input_tokens
                                   : cursor.make_plan().dropped_tokens > Tokens{};
  };
  while (!is_within_limit() && cursor.advance(count)) {
  }
  CompactionPlan plan = cursor.make_plan();
  if (is_within_limit()) {
    return plan;
  }
  if (!limits.max_input_tokens) {
    return Error{"there are no old messages to summarize"};
  }
  // Skip the summary call if it would not reduce the token count.
  if (try_truncate_results(counts, cursor.get_token_count() < initial.get_token_count() ? cursor : initial,
                           *limits.max_input_tokens, plan)) {
    return plan;
  }
  return Error{fmt::format("the required input of about {} tokens exceeds the limit of {}",
                           to_string(std::min(cursor.get_token_count(), initial.get_token_count())),
                           to_string(*limits.max_input_tokens))};
}

}  // namespace tsugi::recovery
