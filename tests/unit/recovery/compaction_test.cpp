#include "recovery/compaction/compaction.hpp"

#include <fmt/format.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "dialect/translate.hpp"
#include "recovery/compaction/history_analysis.hpp"
#include "recovery/compaction/summary_prompt.hpp"
#include "recovery/token_estimate.hpp"
#include "sample_replies.hpp"

namespace tsugi::recovery {
namespace {

using dialect::Request;

/// A Chat history of user turns and rounds of parallel calls. Each text has a unique marker.
struct RandomHistory {
  RandomHistory() {
    add_message(R"({{"role":"user","content":"{}"}})", last_user_text = generate_text());
    for (int round = *rc::gen::inRange(1, 25); round > 0; --round) {
      const int call_count = *rc::gen::inRange(0, 4);
      std::string call_list;
      for (int call = 0; call < call_count; ++call) {
        call_list += fmt::format(
            R"({}{{"id":"c{}_{}","type":"function","function":{{"name":"f","arguments":"{{}}"}}}})",
            call > 0 ? "," : "", round, call);
      }
      add_message(R"({{"role":"assistant","content":"{}","tool_calls":[{}]}})", generate_text(), call_list);
      for (int call = 0; call < call_count; ++call) {
        add_message(R"({{"role":"tool","tool_call_id":"c{}_{}","content":"{}"}})", round, call,
                    generate_text());
      }
      if (call_count == 0 || *rc::gen::inRange(0, 6) == 0) {
        add_message(R"({{"role":"user","content":"{}"}})", last_user_text = generate_text());
      }
    }
  }

  template <class... Values>
  void add_message(fmt::format_string<Values...> pattern, Values&&... values) {
    messages += "," + fmt::format(pattern, std::forward<Values>(values)...);
  }

  std::string generate_text() {
    std::string words = markers.emplace_back(fmt::format("<{}>", markers.size()));
    for (int word = *rc::gen::element(1, 5, 40, 400); word > 0; --word) {
      words += " 語word";
    }
    return words;
  }

  std::string make_body(Dialect format) const {
    const ProviderSpec provider{.dialect = format};
    const ModelSpec model{.id = "m", .provider = &provider};
    return translate_request(
        Request(dialect::get_codec(Dialect::chat), R"({"model":"m","messages":[)" + messages + "]}"),
        {.model = model});
  }

  std::string messages = R"({"role":"system","content":"the rules"})";
  std::vector<std::string> markers;
  std::string last_user_text;
};

TEST(Compaction, ResultIsValidWithinLimitAndOmitsNoMessage) {
  EXPECT_TRUE(rc::check([] {
    const RandomHistory history;
    const Dialect format = *rc::gen::elementOf(samples::dialects);
    const Request request(dialect::get_codec(format), history.make_body(format));
    const dialect::Conversation& conversation = request.get_conversation();
    const HistoryTokenCounts counts = count_history_tokens(conversation, 1);
    const Tokens max_input_tokens = counts.compute_total() * *rc::gen::inRange(10, 95) / 100;
    const auto plan = plan_compaction(counts, {.keep_messages = 6, .max_input_tokens = max_input_tokens});
    RC_PRE(bool{plan});

    const auto result = apply_compaction(request, {.summarized_count = plan->split_index,
                                                   .summary = "short",
                                                   .user_text_index = counts.user_text_index,
                                                   .message_count = conversation.messages.size(),
                                                   .max_result_tokens = plan->max_result_tokens});
    RC_ASSERT(!result->get_validation_error());
    RC_ASSERT(!find_history_error(result->get_conversation()));
    RC_ASSERT(contains(result->get_body(), "the rules"));
    RC_ASSERT(contains(result->get_body(), history.last_user_text));
    // Allows for the summary wrapper and the truncation markers.
    RC_ASSERT(estimate_tokens(result->get_conversation()) <=
              max_input_tokens + (max_input_tokens / 20) + Tokens{150});

    std::string transcript;
    for (const std::string& chunk :
         pack_entries(build_transcript(conversation, 0, plan->split_index, ""), Tokens{300})) {
      transcript += chunk;
    }
    for (const std::string& marker : history.markers) {
      RC_ASSERT((contains(transcript, marker) || contains(result->get_body(), marker)));
    }
  }));
}

TEST(Compaction, PrefixHashIgnoresCacheMarkersAndDetectsEdits) {
  const auto compute_hash = [](std::string_view content) {
    const Request request(
        dialect::get_codec(Dialect::messages),
        fmt::format(R"({{"model":"m","messages":[{{"role":"user","content":{}}}]}})", content));
    const std::size_t length = 1;
    return to_hex(compute_prefix_digests(request.get_conversation(), {&length, 1}).front()) +
           to_hex(compute_opening_digest(request));
  };
  EXPECT_EQ(compute_hash(R"("ab")"),
            compute_hash(R"([{"type":"text","text":"ab","cache_control":{"type":"ephemeral"}}])"));
  EXPECT_NE(compute_hash(R"("ab")"), compute_hash(R"(["a","b"])"));
}

TEST(Compaction, DecodesFormatVersion1) {
  const std::string stored = R"({"version":1,"summarized":28,"summary":"s","own_words":3,"covered":34,)"
                             R"("strips_thinking":true,"longest_result":900,"imageless":2,"scale":1.5})";
  EXPECT_EQ(encode_compaction(decode_compaction(stored).value()), stored);
}

}  // namespace
}  // namespace tsugi::recovery
