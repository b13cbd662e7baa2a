#include <gtest/gtest.h>

#include "dialect/reply_reader.hpp"
#include "dialect/request.hpp"
#include "dialect/request_patch.hpp"
#include "sample_replies.hpp"

namespace tsugi::dialect {
namespace {

const Reply expected_reply = samples::make_reply(
    {samples::make_text_block("晴れ, \"fine\"\nand warm"),
     samples::make_tool_call("c1", R"({"city":"京都"})"), samples::make_tool_call("c2", R"({"n":2})")},
    StopReason::tool_calls);

void expect_reply_matches(const Reply& actual) {
  ASSERT_EQ(actual.blocks.size(), expected_reply.blocks.size());
  for (std::size_t index = 0; index < actual.blocks.size(); ++index) {
    EXPECT_EQ(actual.blocks[index].kind, expected_reply.blocks[index].kind);
    EXPECT_EQ(actual.blocks[index].text, expected_reply.blocks[index].text);
    EXPECT_EQ(actual.blocks[index].call_id, expected_reply.blocks[index].call_id);
  }
  EXPECT_EQ(actual.stop, expected_reply.stop);
  EXPECT_EQ(actual.usage, expected_reply.usage);
  EXPECT_TRUE(actual.ended);
}

std::string to_crlf_with_bom(std::string_view text) {
  std::string converted = "\xEF\xBB\xBF";
  for (const char c : text) {
    converted += c == '\n' ? "\r\n" : std::string(1, c);
  }
  return converted;
}

TEST(Reply, NonStreamingRepliesRoundTrip) {
  for (const Dialect api_dialect : samples::dialects) {
    expect_reply_matches(
        parse_reply(get_codec(api_dialect), get_codec(api_dialect).write_reply(expected_reply)));
  }
}

TEST(StreamReader, ParsesIdenticallyAtEverySplitOffset) {
  for (const Dialect api_dialect : samples::dialects) {
    const std::string plain = samples::encode_stream(api_dialect, expected_reply, 12);
    for (const std::string& stream : {plain, to_crlf_with_bom(plain)}) {
      for (std::size_t split = 0; split < stream.size(); ++split) {
        StreamReader reader(get_codec(api_dialect));
        std::string relayed;
        for (const std::string& chunk : {stream.substr(0, split), stream.substr(split)}) {
          reader.feed(chunk);
          while (const auto event = reader.read_next()) {
            relayed += event->raw;
          }
        }
        ASSERT_EQ(relayed, stream) << split;
        expect_reply_matches(reader.get_reply());
      }
    }
  }
}

TEST(StreamReader, JoinsDataLinesAndAcceptsMissingFinalBlankLine) {
  const Reply reply =
      read_stream(get_codec(Dialect::chat),
                  ": hello\n\ndata: {\"choices\":[{\"delta\":\ndata: {\"content\":\"a\"}}]}\n\n"
                  "data:{\"choices\":[{\"delta\":{},\"finish_reason\":\"stop\"}]}");
  EXPECT_EQ(reply.get_text(), "a");
  EXPECT_EQ(reply.stop, StopReason::complete);
}

TEST(StreamReader, SeparatesInterleavedChatToolCalls) {
  const auto chunk = [](std::string_view call) {
    return R"(data: {"choices":[{"delta":{"tool_calls":[)" + std::string(call) + "]}}]}\n\n";
  };
  const Reply reply =
      read_stream(get_codec(Dialect::chat),
                  chunk(R"({"index":0,"id":"a","function":{"name":"f","arguments":"[1"}})") +
                      chunk(R"({"index":1,"id":"b","function":{"name":"f","arguments":"[2"}})") +
                      chunk(R"({"index":0,"function":{"arguments":"]"}})") +
                      chunk(R"({"index":1,"id":"c","function":{"name":"g","arguments":"{}"}})"));
  ASSERT_EQ(reply.blocks.size(), 3);
  EXPECT_EQ(reply.blocks[0].text, "[1]");
  EXPECT_EQ(reply.blocks[1].text, "[2");
  EXPECT_EQ(reply.blocks[2].name, "g");
}

TEST(StreamReader, RejectsOutOfOrderTextDelta) {
  const Reply messages = read_stream(get_codec(Dialect::messages), R"(
data: {"type":"content_block_start","index":0,"content_block":{"type":"text","text":"a"}}

data: {"type":"content_block_start","index":1,"content_block":{"type":"text","text":"c"}}

data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"b"}}

data: {"type":"message_delta","delta":{"stop_reason":"end_turn"}}
)");
  const Reply responses = read_stream(get_codec(Dialect::responses), R"(
data: {"type":"response.output_text.delta","output_index":0,"delta":"a"}

data: {"type":"response.output_text.delta","output_index":1,"delta":"c"}

data: {"type":"response.output_text.delta","output_index":0,"delta":"b"}

data: {"type":"response.completed","response":{}}
)");
  for (const Reply& reply : {messages, responses}) {
    EXPECT_EQ(reply.get_text(), "ac");
    EXPECT_FALSE(reply.stop);
  }
}

TEST(StreamReader, DoesNotParseUnannouncedItemDeltasAsText) {
  const std::string deltas = R"(
data: {"type":"response.reasoning_text.delta","output_index":0,"delta":"hmm"}

data: {"type":"response.output_text.delta","output_index":0,"delta":"Yes"}

data: {"type":"response.audio.delta","delta":"UklGRg=="}

data: {"type":"response.function_call_arguments.delta","output_index":0,"delta":"{}"}
)";
  const std::string end =
      "\n"
      R"(data: {"type":"response.completed","response":{}})";
  const Reply unnamed = read_stream(get_codec(Dialect::responses), deltas + end);
  EXPECT_EQ(unnamed.get_text(), "Yes");
  EXPECT_FALSE(unnamed.stop);

  const Reply named = read_stream(get_codec(Dialect::responses), deltas + R"(
data: {"type":"response.output_item.done","output_index":0,"item":{"type":"function_call","name":"f","arguments":"{}"}}
)" + end);
  EXPECT_EQ(named.get_text(), "Yes");
  ASSERT_EQ(named.blocks.size(), 2);
  EXPECT_EQ(named.blocks.back().name, "f");
  EXPECT_EQ(named.stop, StopReason::tool_calls);
}

TEST(StreamReader, TextBlockAcceptsOnlyTextDeltas) {
  const Reply reply = read_stream(get_codec(Dialect::messages), R"(
data: {"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}

data: {"type":"content_block_delta","index":0,"delta":{"type":"thinking_delta","thinking":"hmm"}}

data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"Yes"}}

data: {"type":"content_block_delta","index":0,"delta":{"type":"input_json_delta","partial_json":"{}"}}

data: {"type":"message_delta","delta":{"stop_reason":"tool_use"}}
)");
  EXPECT_EQ(reply.get_text(), "Yes");
  EXPECT_FALSE(reply.stop);
}

TEST(StreamReader, CompletedItemAddsUnstreamedParts) {
  const Reply reply = read_stream(get_codec(Dialect::responses), R"(
data: {"type":"response.output_item.done","output_index":0,"item":{"type":"message","content":[{"text":"a"},{"text":"b"}]}}

data: {"type":"response.output_item.done","output_index":0,"item":{"type":"function_call","name":"f"}}
)");
  EXPECT_EQ(reply.get_text(), "ab");
  EXPECT_TRUE(reply.has_block(BlockKind::tool_call));
}

TEST(StreamReader, RejectsEventWithoutBlock) {
  EXPECT_FALSE(read_stream(get_codec(Dialect::messages), R"(
data: {"type":"content_block_start","index":0}

data: {"type":"message_delta","delta":{"stop_reason":"end_turn"}}
)")
                   .stop);
  EXPECT_FALSE(read_stream(get_codec(Dialect::responses), R"(
data: {"type":"response.output_item.done","output_index":0}

data: {"type":"response.completed","response":{}}
)")
                   .stop);
}

TEST(Request, DropOldThinkingIgnoresEmptyHistory) {
  EXPECT_FALSE(drop_old_thinking(Request(get_codec(Dialect::responses), R"({"model":"a"})"), 1));
}

TEST(Request, ReportsValidationErrors) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"[]", "not a JSON object"},
      {R"({"messages":[]})", "`model` must be"},
      {R"({"model":"a","mod\u0065l":"b","messages":[]})", "`model` appears more than once"},
      {R"({"model":"a","messages":[],"max_tokens":1,"max_tokens":9})", "`max_tokens` appears"},
      {R"({"model":"a","messages":[],"models":[],"models":["b"]})", "`models` appears"},
      {R"({"model":"a","messages":[],"tools":[{"type":"function","type":"mcp"}]})", "`type` appears"},
      {R"({"model":"a","messages":["hi"]})", "array of message objects"},
      {R"({"model":"a","messages":[],"stream":"yes"})", "`stream` must be"},
  };
  for (const auto& [body, expected_error] : cases) {
    EXPECT_TRUE(
        contains(Request(get_codec(Dialect::chat), body).get_validation_error().value_or(""), expected_error))
        << body;
  }
}

}  // namespace
}  // namespace tsugi::dialect
