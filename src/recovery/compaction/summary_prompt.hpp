#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "dialect/conversation.hpp"

namespace tsugi::recovery {

/// Returns the summarizer's input entries: `earlier_summary`, if any, then each message in the index range.
std::vector<std::string> build_transcript(const dialect::Conversation& conversation, std::size_t begin_index,
                                          std::size_t end_index, std::string_view earlier_summary);

/// Formats `summary` as a transcript entry for the next round.
std::string format_summary_entry(std::string_view summary);

/// Packs `entries` in order into chunks of about `max_tokens` at most. Splits only an oversized entry.
std::vector<std::string> pack_entries(const std::vector<std::string>& entries, Tokens max_tokens);

/// Builds the request body that asks `summarizer` to summarize `chunk` in about `length` tokens at most.
std::string build_summary_request(std::string_view chunk, const ModelSpec& summarizer, Tokens length,
                                  Tokens max_tokens);

/// Estimated tokens of that request, excluding the chunk.
Tokens estimate_summary_overhead();

}  // namespace tsugi::recovery
