#pragma once

#include <optional>

#include "dialect/response_transform.hpp"
#include "recovery/stream/overlap_matcher.hpp"

namespace tsugi::recovery {

/// Appends one attempt's output to a partial reply. Omits the attempt's thinking, which is bound to messages
/// that the client never receives.
class ContinuationMerger {
 public:
  /// Without `method`, `partial` has no text and the attempt starts from the beginning. `expects_call`: the
  /// text of `partial` was complete, and a tool call had started.
  ContinuationMerger(dialect::Reply partial, std::optional<ResumeMethod> method, bool expects_call);

  /// Consumes the new text of `attempt`.
  void advance(const dialect::Reply& attempt);
  /// Consumes the remainder of an `attempt` that has a stop reason.
  void finish(const dialect::Reply& attempt, dialect::ResponseTransform transform);

  /// Adds the billed `output` tokens, minus the overlap, to the merged usage.
  void add_usage(Tokens output);

  /// The attempt does not match the partial reply, and must not be sent.
  bool is_rejected() const { return rejected_; }
  bool has_new_text() const { return has_new_text_; }
  /// The partial reply plus its continuation, in the client's dialect.
  dialect::Reply& get_merged() { return merged_; }
  const dialect::Reply& get_merged() const { return merged_; }

 private:
  void match_text(std::string_view escaped);
  void append_text(std::string_view escaped);

  dialect::Reply merged_;
  OverlapMatcher matcher_;
  bool expects_call_;
  /// The attempt's next block, and its bytes already consumed.
  std::size_t block_index_ = 0;
  std::size_t consumed_ = 0;
  bool rejected_ = false;
  bool has_new_text_ = false;
};

}  // namespace tsugi::recovery
