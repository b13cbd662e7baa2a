#pragma once

#include <array>
#include <string>
#include <vector>

#include "core/text.hpp"
#include "dialect/codec.hpp"
#include "dialect/stream_writer.hpp"

namespace tsugi::samples {

inline constexpr std::array dialects{Dialect::chat, Dialect::messages, Dialect::responses};

inline dialect::Block make_text_block(std::string_view text) {
  return {.text = json::escape(text)};
}

inline dialect::Block make_tool_call(std::string id, std::string_view arguments) {
  return {.kind = dialect::BlockKind::tool_call,
          .text = json::escape(arguments),
          .call_id = std::move(id),
          .name = "look"};
}

inline dialect::Reply make_reply(std::vector<dialect::Block> blocks,
                                 dialect::StopReason stop = dialect::StopReason::complete) {
  return {.id = "reply_1",
          .model = "m",
          .blocks = std::move(blocks),
          .stop = stop,
          .usage = Usage{.input = Tokens{10}, .cache_read = Tokens{4}, .output = Tokens{7}}};
}

/// Encodes `reply` as a stream with deltas of at most `delta_bytes`.
inline std::string encode_stream(Dialect api_dialect, const dialect::Reply& reply,
                                 std::size_t delta_bytes = 7) {
  std::string stream;
  const auto writer = dialect::get_codec(api_dialect).make_stream_writer(stream);
  writer->begin(reply);
  for (const dialect::Block& block : reply.blocks) {
    writer->open_block(block);
    const std::string text = json::unescape({block.text});
    for (std::string_view remaining = text; !remaining.empty();) {
      const std::string_view delta = get_utf8_prefix(remaining, delta_bytes);
      writer->append({json::escape(delta)});
      remaining.remove_prefix(delta.size());
    }
  }
  writer->finish(reply);
  return stream;
}

}  // namespace tsugi::samples
