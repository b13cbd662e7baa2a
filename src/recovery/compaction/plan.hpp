#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "core/result.hpp"
#include "core/units.hpp"

namespace tsugi::recovery {

/// Token counts of a request's history: the input of `plan_compaction`.
struct HistoryTokenCounts {
  struct Entry {
    Tokens tokens;
    /// System text, or history that the provider has compacted. Never dropped.
    bool pinned = false;
    /// A split before this entry does not separate a tool call from its results.
    bool is_split_point = true;
    /// Size of each tool result text, which may be truncated.
    std::vector<Tokens> result_tokens;
  };

  /// System text and tools outside the history.
  Tokens fixed;
  std::vector<Entry> entries;
  /// The task text quoted in the summary message.
  Tokens quoted_task;
  /// Index and size of the latest user-authored text, unless that is the quoted task.
  std::optional<std::size_t> user_text_index;
  Tokens user_text_tokens;

  Tokens compute_total() const;
};

struct CompactionLimits {
  /// Number of newest entries to retain, if they fit.
  int keep_messages = 0;
  /// Absent if there is no limit.
  std::optional<Tokens> max_input_tokens;
  /// Number of entries in an earlier summary, and the size of that summary.
  std::size_t summarized_count = 0;
  Tokens summary_tokens;
};

struct CompactionPlan {
  /// The summary message replaces the unpinned entries before this index.
  std::size_t split_index = 0;
  /// Retained tool results are truncated to this size.
  std::optional<Tokens> max_result_tokens;
  /// Tokens that are not yet summarized.
  Tokens dropped_tokens;
  /// Includes `fixed` and `quoted_task`, and excludes the summary.
  Tokens retained_tokens;
};

/// Retains the last `keep_messages` entries; else fewer; else those after the last split point, with tool
/// results truncated.
Result<CompactionPlan> plan_compaction(const HistoryTokenCounts& counts, const CompactionLimits& limits);

}  // namespace tsugi::recovery
