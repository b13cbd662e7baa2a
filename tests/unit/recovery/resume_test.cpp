#include <functional>

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "recovery/classify.hpp"
#include "recovery/stream/partial_reply.hpp"
#include "recovery/stream/stream_relay.hpp"
#include "sample_replies.hpp"

namespace tsugi::recovery {
namespace {

using dialect::Reply;
using State = OverlapMatcher::State;

/// Returns the matcher's output for a `continuation` fed `chunk_size` bytes at a time; absent if rejected.
std::optional<std::string> match_continuation(std::string sent, ResumeMethod method,
                                              std::string_view continuation, std::size_t chunk_size = 1) {
  OverlapMatcher matcher(std::move(sent), method);
  std::string added;
  for (std::size_t offset = 0; offset < continuation.size(); offset += chunk_size) {
    added += matcher.feed(continuation.substr(offset, chunk_size));
  }
  added += matcher.finish();
  EXPECT_TRUE(matcher.get_state() == State::matched || added.empty());
  return matcher.get_state() == State::matched ? std::optional{added} : std::nullopt;
}

TEST(OverlapMatcher, DropsOverlapAndRejectsMismatchedRestart) {
  using enum ResumeMethod;
  EXPECT_EQ(match_continuation("Hel", prompt, "Hello"), "lo");
  EXPECT_EQ(match_continuation("Hel", prefill, "Hello"), "lo");
  EXPECT_EQ(match_continuation("Hel", prefill, "lo"), "lo");
  EXPECT_EQ(match_continuation("One, ", prefill, " two"), "two");
  EXPECT_EQ(match_continuation("One,\n\n", prompt, "\nOne,\n\n\ttwo"), "\ttwo");
  EXPECT_EQ(match_continuation("Hel", prompt, "lo"), std::nullopt);
  EXPECT_EQ(match_continuation("Hel ", prompt, "Hello"), std::nullopt);
  EXPECT_EQ(match_continuation("The capital of France is", prompt, "The capital of"), std::nullopt);
  EXPECT_EQ(match_continuation("The capital of France is", prefill, "The capital city is Paris"),
            std::nullopt);
}

TEST(OverlapMatcher, AnyTailWithQuotedSuffixYieldsExactText) {
  EXPECT_TRUE(rc::check([] {
    std::string full_text = "a";
    for (const std::string& word :
         *rc::gen::scale(3, rc::gen::container<std::vector<std::string>>(
                                rc::gen::element<std::string>("ha", "ha", "ha ", "あ", "\n")))) {
      full_text += word;
    }
    const std::string sent(
        get_utf8_prefix(full_text, *rc::gen::inRange<std::size_t>(1, full_text.size() + 1)));
    const auto quote_start = static_cast<std::size_t>(find_unique_suffix(sent).data() - sent.data());
    const std::size_t start =
        get_utf8_prefix(sent, *rc::gen::inRange<std::size_t>(0, quote_start + 1)).size();
    const auto added =
        match_continuation(sent, ResumeMethod::prompt, std::string_view{full_text}.substr(start),
                           *rc::gen::inRange<std::size_t>(1, 40));
    RC_ASSERT(sent + added.value_or("(rejected)") == full_text);
  }));
}

const std::string expected_text =
    "晴れ, ha ha ha ha ha ha ha ha ha ha ha ha ha ha ha ha ha ha, \"fine\" 😀\nand warm";
const dialect::Block expected_call = samples::make_tool_call("c1", R"({"city":"京都"})");

Reply make_reply(std::string_view text) {
  return samples::make_reply({samples::make_text_block(text), expected_call},
                             dialect::StopReason::tool_calls);
}

/// Returns a continuation of the `sent` text.
using ContinuationModel = std::function<std::string(const std::string& get_sent_reply)>;

/// Returns the client's stream if `first_stream` ends after `offset` bytes and `model` continues it.
std::string interrupt_and_resume(const dialect::ResponseTransform& transform, std::string_view first_stream,
                                 std::size_t offset, ResumeMethod method, const ContinuationModel& model) {
  ClientStream client(dialect::get_codec(transform.to), {});
  StreamRelay relay(client, transform);
  relay.feed(first_stream.substr(0, offset));
  relay.feed_end();
  if (classify_reply(ErrorClassifier{}, relay.get_reply(), true).kind == FailureClass::ok) {
    relay.finish();
  } else if (!client.is_committed()) {
    StreamRelay retry(client, transform);
    retry.feed(first_stream);
    retry.finish();
  } else {
    relay.flush_text();
    const Reply& partial = client.get_writer().get_sent_reply();
    const std::string second_stream =
        samples::encode_stream(transform.from, make_reply(model(partial.get_text())), 30);
    ContinuationMerger merger(partial, method, relay.get_reply().has_block(dialect::BlockKind::tool_call));
    StreamRelay resumed(client, transform, &merger);
    resumed.feed(second_stream);
    merger.finish(resumed.get_reply(), transform);
    merger.is_rejected() ? client.get_writer().fail({.message = "continuation rejected"})
                         : ReplyEmitter(client).finish(merger.get_merged());
  }
  return client.get_output();
}

/// Fails the test unless `stream` is one valid stream of the expected reply, or of its prefix and an error.
bool verify_stream(Dialect format, const std::string& stream) {
  dialect::StreamReader reader(dialect::get_codec(format));
  reader.feed(stream);
  std::size_t bytes_read = 0;
  std::int64_t sequence = 0;
  int start_count = 0;
  while (const auto event = reader.read_next()) {
    const json::Value data = event->data;
    bytes_read += event->raw.size();
    start_count += data["type"] == "message_start" || data["type"] == "response.created" ||
                           data["choices"].at(0)["delta"]["role"]
                       ? 1
                       : 0;
    EXPECT_EQ(data["sequence_number"].get_integer().value_or(sequence), sequence);
    sequence += data ? 1 : 0;
  }
  const Reply& reply = reader.get_reply();
  EXPECT_EQ(start_count, 1);
  if (!reply.error.empty()) {
    EXPECT_TRUE(expected_text.starts_with(reply.get_text()) &&
                !reply.has_block(dialect::BlockKind::tool_call))
        << stream;
    return false;
  }
  EXPECT_TRUE(reply.ended && bytes_read == stream.size()) << stream;
  EXPECT_TRUE(reply.blocks.size() == 2 && reply.get_text() == expected_text &&
              reply.blocks.back().text == expected_call.text)
      << stream;
  return true;
}

class InterruptedStream : public testing::TestWithParam<Dialect> {};

TEST_P(InterruptedStream, YieldsExactReplyOrErrorAtEveryOffset) {
  const std::string first_stream = samples::encode_stream(GetParam(), make_reply(expected_text), 30);
  const auto get_remainder = [](std::string_view sent) { return expected_text.substr(sent.size()); };
  const std::vector<std::pair<ResumeMethod, ContinuationModel>> valid_models = {
      {ResumeMethod::prefill, [&](const std::string& sent) { return get_remainder(trim_end(sent)); }},
      {ResumeMethod::prefill, [](const std::string& /*echoed*/) { return expected_text; }},
      {ResumeMethod::prompt,
       [&](const std::string& sent) {
         return get_remainder({std::string_view{sent}.begin(), find_unique_suffix(sent).begin()});
       }},
      {ResumeMethod::prompt, [](const std::string& /*restarted*/) { return expected_text; }},
  };
  const ContinuationModel mismatched_model = [](const std::string& /*shown*/) { return "It is fine."; };
  int error_count = 0;
  // Adjacent offsets mostly interrupt the same event, so the cases alternate.
  for (std::size_t offset = 0; offset <= first_stream.size() && !HasFailure(); ++offset) {
    SCOPED_TRACE(offset);
    const dialect::ResponseTransform transform{
        .from = GetParam(), .to = samples::dialects[offset % 3], .id_suffix = "1"};
    if (const std::size_t case_index = offset % 5; case_index < valid_models.size()) {
      const auto& [method, model] = valid_models[case_index];
      EXPECT_TRUE(
          verify_stream(transform.to, interrupt_and_resume(transform, first_stream, offset, method, model)));
    } else {
      error_count += verify_stream(transform.to, interrupt_and_resume(transform, first_stream, offset,
                                                                      ResumeMethod::prompt, mismatched_model))
                         ? 0
                         : 1;
    }
  }
  EXPECT_GT(error_count, 0);
}

INSTANTIATE_TEST_SUITE_P(EachDialect, InterruptedStream, testing::ValuesIn(samples::dialects),
                         [](const auto& param_info) { return std::string(name(param_info.param)); });

TEST(ContinuationMerger, SendsTextAfterEmptyBlock) {
  ClientStream client(dialect::get_codec(Dialect::messages), {});
  client.get_writer().begin({.id = "a", .model = "m"});
  client.get_writer().open_block({});
  ContinuationMerger merger(client.get_writer().get_sent_reply(), std::nullopt, false);
  merger.finish(samples::make_reply({samples::make_text_block("Clay dries.")}, dialect::StopReason::complete),
                {});
  ReplyEmitter(client).finish(merger.get_merged());
  EXPECT_EQ(read_stream(client.get_codec(), client.get_output()).get_text(), "Clay dries.");
}

TEST(PartialReply, CountsIncompleteCharacterBytes) {
  EXPECT_EQ(count_incomplete_char_bytes(R"(a\uD83D)"), 6);
  EXPECT_EQ(count_incomplete_char_bytes(R"(a\\ud83d)"), 0);
  EXPECT_EQ(count_incomplete_char_bytes(R"(\ud83d\ude00)"), 0);
  EXPECT_EQ(count_incomplete_char_bytes("a\uFFFD"), 3);
}

}  // namespace
}  // namespace tsugi::recovery
