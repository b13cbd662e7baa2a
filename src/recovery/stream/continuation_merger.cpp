#include "recovery/stream/continuation_merger.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "recovery/stream/partial_reply.hpp"
#include "recovery/token_estimate.hpp"

namespace tsugi::recovery {

using dialect::Block;
using dialect::BlockKind;
using dialect::StopReason;

ContinuationMerger::ContinuationMerger(dialect::Reply partial, std::optional<ResumeMethod> method,
                                       bool expects_call)
    : merged_(std::move(partial)),
      matcher_(merged_.get_text(), method.value_or(ResumeMethod::prefill)),
      expects_call_(expects_call) {
  merged_.stop.reset();
}

void ContinuationMerger::advance(const dialect::Reply& attempt) {
  for (; block_index_ < attempt.blocks.size() && !rejected_; ++block_index_, consumed_ = 0) {
    const Block& block = attempt.blocks[block_index_];
    const bool is_last = block_index_ + 1 == attempt.blocks.size();
    if (block.kind == BlockKind::text) {
      std::string_view delta = std::string_view{block.text}.substr(consumed_);
      delta.remove_suffix(is_last ? count_incomplete_char_bytes(delta) : 0);
      consumed_ += delta.size();
      match_text(delta);
    }
    if (is_last || (block.kind != BlockKind::text && block.kind != BlockKind::thinking)) {
      return;
    }
  }
}

void ContinuationMerger::finish(const dialect::Reply& attempt, dialect::ResponseTransform transform) {
  advance(attempt);
  const bool is_truncated =
      attempt.stop == StopReason::max_tokens || attempt.stop == StopReason::context_window_exceeded;
  const bool has_calls = attempt.has_block(BlockKind::tool_call);
  if (!is_truncated && block_index_ < attempt.blocks.size() &&
      attempt.blocks[block_index_].kind == BlockKind::text) {
    match_text(std::string_view{attempt.blocks[block_index_++].text}.substr(consumed_));
  }
  // If the text was complete, the model may return only the expected tool call.
  if (!expects_call_ || !has_calls || attempt.has_text()) {
    append_text(json::escape(matcher_.finish()));
    rejected_ = matcher_.get_state() == OverlapMatcher::State::rejected;
  }
  rejected_ |= expects_call_ && !has_calls && !is_truncated;
  rejected_ &= attempt.stop != StopReason::refusal;
  if (rejected_) {
    return;
  }
  transform.regenerates_item_ids = true;
  for (bool after_text = false; block_index_ < attempt.blocks.size(); ++block_index_) {
    const Block& block = attempt.blocks[block_index_];
    after_text |= block.kind != BlockKind::text && block.kind != BlockKind::thinking;
    if (after_text && block.kind != BlockKind::thinking) {
      std::ranges::move(apply_transform(block, merged_.blocks.size(), transform),
                        std::back_inserter(merged_.blocks));
    }
  }
  merged_.stop = has_calls && attempt.stop == StopReason::complete ? StopReason::tool_calls : attempt.stop;
  merged_.stop_sequence = attempt.stop_sequence;
}

void ContinuationMerger::add_usage(Tokens output) {
  const std::string text = merged_.get_text();
  const Tokens overlap_tokens = estimate_tokens(get_utf8_suffix(text, matcher_.get_overlap()));
  merged_.usage = merged_.usage.value_or(Usage{});
  merged_.usage->output += std::max(output - overlap_tokens, Tokens{});
}

void ContinuationMerger::match_text(std::string_view escaped) {
  append_text(json::escape(matcher_.feed(json::unescape({escaped}))));
  rejected_ = matcher_.get_state() == OverlapMatcher::State::rejected;
}

void ContinuationMerger::append_text(std::string_view escaped) {
  if (escaped.empty()) {
    return;
  }
  // `ReplyEmitter` does not reopen a block that was sent empty.
  if (merged_.blocks.empty() || merged_.blocks.back().kind != BlockKind::text ||
      merged_.blocks.back().text.empty()) {
    merged_.blocks.emplace_back();
  }
  merged_.blocks.back().text += escaped;
  has_new_text_ = true;
}

}  // namespace tsugi::recovery
