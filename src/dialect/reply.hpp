#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/billing.hpp"
#include "core/usage.hpp"
#include "json/escape.hpp"

namespace tsugi::dialect {

enum class BlockKind : std::uint8_t {
  text,
  thinking,
  refusal,
  /// A call that the client runs.
  tool_call,
  /// Dialect-specific content: hosted tools, audio, compaction.
  native,
};

enum class StopReason : std::uint8_t {
  complete,
  stop_sequence,
  tool_calls,
  max_tokens,
  context_window_exceeded,
  refusal,
  paused,
  /// The provider reports that the output must be discarded.
  unusable,
};

/// One content block of a reply. Its strings remain JSON-escaped.
struct Block {
  BlockKind kind = BlockKind::text;
  /// For a tool call, its arguments.
  std::string text;
  std::string call_id;
  std::string name;
  /// The tool's namespace, for a Responses call.
  std::string scope;
  std::string signature;
  /// The block's original JSON, if the fields above are insufficient.
  std::string native;
  /// The block's wire index and, for Responses, its part index and item.
  int position = 0;
  int part = 0;
  std::string item_id;
  std::string phase;
  /// A tool call whose input is not JSON.
  bool freeform = false;
  bool complete = false;
};

inline constexpr std::size_t max_blocks = 250'000;

/// A dialect-independent reply, complete or partial.
struct Reply {
  /// JSON-escaped.
  std::string id;
  std::string model;
  std::int64_t created = 0;
  std::vector<Block> blocks;
  std::optional<StopReason> stop;
  std::string stop_sequence;
  std::optional<Usage> usage;
  BillingDetails billing;
  /// The stream's final event has been received.
  bool ended = false;
  /// tsugi corrected `stop`, so the provider's bytes must not be forwarded.
  bool stop_corrected = false;
  /// The provider's error JSON, if any.
  std::string error;

  /// Responses: the initial response object, and the next `sequence_number`.
  std::string envelope;
  std::int64_t next_sequence = 0;
  /// Chat: a bit for each choice that has started and not finished.
  std::uint64_t open_choices = 0;
  /// Chat: the last choice that reported its own usage.
  std::optional<std::int64_t> usage_choice;
  /// Incremented by each event that makes progress; not by an empty delta.
  std::uint64_t progress_count = 0;
  /// Index of the last block that has text, excluding tool calls.
  std::size_t last_text_index = 0;

  /// Above `max_blocks`, replaces the last block; the reply is then malformed.
  Block& add_block(Block block);
  bool has_too_many_blocks() const { return blocks.size() > max_blocks; }
  /// A reasoning block has started and not ended.
  bool is_thinking() const {
    return !blocks.empty() && blocks.back().kind == BlockKind::thinking && !blocks.back().complete;
  }

  bool has_block(BlockKind kind) const;
  bool has_input_count() const { return usage && usage->get_total_input() > Tokens{}; }
  bool has_text() const;
  /// Returns all text blocks, concatenated and unescaped.
  std::string get_text() const;
  /// Returns the size of the model's output in bytes.
  std::size_t get_output_size() const;
};

/// Classification of one stream event.
enum class EventKind : std::uint8_t {
  keep_alive,
  /// Opens, closes or annotates a block; contains no output.
  structure,
  output,
  /// Part of a tool call.
  tool_input,
  /// Chat's usage-only chunk.
  usage,
  error,
  malformed,
};

/// Updates the progress of `reply` if its `block` `has_grown`. Returns the event's kind.
EventKind record_append(Reply& reply, const Block& block, bool has_grown);

/// Whether text `block` precedes other output in `reply`. That output may have been sent to the client, so
/// `block` cannot be extended.
bool has_later_output(const Block& block, const Reply& reply);

/// Returns the unescaped arguments of `call`, or `{}` if they are blank.
std::string decode_arguments(const Block& call);
/// Whether `block` is a tool call whose arguments do not parse.
bool is_truncated_call(const Block& block);

}  // namespace tsugi::dialect
