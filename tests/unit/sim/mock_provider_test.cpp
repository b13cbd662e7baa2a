#include "sim/mock_provider.hpp"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "dialect/reply_reader.hpp"
#include "recovery/classify.hpp"
#include "sim/local_client.hpp"

namespace tsugi::sim {
namespace {

using namespace std::chrono_literals;
using dialect::StopReason;
using testing::HasSubstr;

struct MockRequestOptions {
  std::string fault;
  int max_tokens = 100;
  /// The input token count is `word_count` + 4.
  int word_count = 96;
  bool stream = false;
  std::string extra_fields;
  /// Messages after the first, each preceded by a comma.
  std::string extra_messages;
  Duration timeout = 30s;
};

class MockTest : public testing::TestWithParam<Dialect> {
 protected:
  LocalResponse send_request(const std::string& path, const std::string& body,
                             std::string_view method = "POST") {
    return send_local_request(server_.get_port(), {.method = method, .path = path, .body = body});
  }

  LocalResponse call_mock(const MockRequestOptions& options) {
    const dialect::DialectCodec& codec = dialect::get_codec(GetParam());
    LocalRequest request{
        .path = get_generation_path(GetParam()),
        .body = fmt::format(
            R"({{"model":"m","{}":{},"stream":{},{}"{}":[{{"role":"user","content":"{}"}}{}]}})",
            codec.max_tokens_keys.back(), options.max_tokens, options.stream, options.extra_fields,
            codec.history_key, make_synthetic_text(Tokens{options.word_count}), options.extra_messages),
        .timeout = options.timeout};
    request.headers.add("x-mock-fault", options.fault);
    return send_local_request(server_.get_port(), request);
  }

  Failure fetch_failure(const MockRequestOptions& options) {
    const LocalResponse response = call_mock(options);
    std::vector<Header> headers;
    headers.reserve(response.headers.size());
    for (const auto& [key, value] : response.headers) {
      headers.push_back({key, value});
    }
    return recovery::classify_response(recovery::ErrorClassifier{}, GetParam(), response.status, headers,
                                       response.body);
  }

  dialect::Reply fetch_reply(const MockRequestOptions& options) {
    const dialect::DialectCodec& codec = dialect::get_codec(GetParam());
    return options.stream ? dialect::read_stream(codec, call_mock(options).body)
                          : dialect::parse_reply(codec, call_mock(options).body);
  }

 private:
  MockProvider provider_{parse_script("window = 1000\nmax_output = 500\nanswer_tokens = 40", "test.toml")};
  net::Server server_{{.host = "127.0.0.1"}, provider_};
};

TEST_P(MockTest, InjectsEachFailureClassByName) {
  for (const std::string_view kind : get_names(FailureClass{})) {
    EXPECT_EQ(name(fetch_failure({.fault = std::string(kind), .stream = true}).kind), kind);
  }
  EXPECT_EQ(fetch_failure({.fault = "rate_limited:1500ms"}).retry_after, 1500ms);
}

TEST_P(MockTest, InjectsTransportFaults) {
  for (const char* fault : {"empty", "garbage", "cut"}) {
    EXPECT_EQ(fetch_failure({.fault = fault}).kind, FailureClass::server_error) << fault;
  }
  EXPECT_EQ(call_mock({.fault = "reset"}).error, net::CallError::closed);
  EXPECT_EQ(call_mock({.fault = "hang", .timeout = 200ms}).status, 0);
  EXPECT_NE(call_mock({.fault = "stall", .stream = true, .timeout = 200ms}).error, net::CallError::none);
  EXPECT_EQ(fetch_failure({.fault = "error_event", .stream = true}).kind, FailureClass::overloaded);
  for (const char* fault : {"cut@5", "error_event@5", "early_done@5", "unreadable@5"}) {
    const dialect::Reply partial = fetch_reply({.fault = fault, .stream = true});
    EXPECT_EQ(partial.get_text(), make_synthetic_text(Tokens{5}));
    EXPECT_FALSE(partial.stop);
  }
}

TEST_P(MockTest, EnforcesExactTokenLimits) {
  const Failure overflow = fetch_failure({.word_count = 997});
  EXPECT_EQ(overflow.kind, FailureClass::context_too_long);
  EXPECT_EQ(overflow.context_window, Tokens{1000});
  EXPECT_EQ(overflow.input_tokens, Tokens{1001});
  EXPECT_EQ(fetch_failure({.max_tokens = 501}).output_limit, Tokens{500});
  EXPECT_EQ(fetch_failure({.max_tokens = 500, .word_count = 497}).kind,
            FailureClass::output_budget_too_large);
  EXPECT_EQ(fetch_failure({.max_tokens = 500, .word_count = 496}).kind, FailureClass::ok);
}

TEST_P(MockTest, TruncatesReplyAtMaxTokens) {
  for (const bool stream : {false, true}) {
    for (const int max_tokens : {39, 40}) {
      const dialect::Reply answer =
          fetch_reply({.max_tokens = max_tokens,
                       .stream = stream,
                       .extra_fields = R"("stream_options":{"include_usage":true},)"});
      EXPECT_EQ(answer.get_text(), make_synthetic_text(Tokens{max_tokens}));
      EXPECT_EQ(answer.stop, max_tokens < 40 ? StopReason::max_tokens : StopReason::complete);
      EXPECT_EQ(answer.usage, (Usage{.input = Tokens{100}, .output = Tokens{max_tokens}}));
    }
  }
}

TEST_P(MockTest, CanOmitLastEvent) {
  const dialect::Reply answer = fetch_reply({.fault = "no_done", .stream = true});
  EXPECT_EQ(answer.stop, StopReason::complete);
  EXPECT_EQ(answer.ended, GetParam() == Dialect::responses);
}

TEST_P(MockTest, ContinuesPartialReply) {
  const std::string full_text = make_synthetic_text(Tokens{40});
  const std::string prefill =
      fmt::format(R"(,{{"role":"assistant","content":"{}"}})", full_text.substr(0, 30));
  const std::string prompted = fmt::format(R"({},{{"role":"user","content":"<last_words>{}</last_words>"}})",
                                           prefill, full_text.substr(20, 10));
  for (const bool stream : {false, true}) {
    EXPECT_EQ(fetch_reply({.stream = stream, .extra_messages = prefill}).get_text(), full_text.substr(30));
    EXPECT_EQ(fetch_reply({.stream = stream, .extra_messages = prompted}).get_text(), full_text.substr(20));
    EXPECT_EQ(fetch_reply({.max_tokens = 2, .stream = stream, .extra_messages = prompted}).get_text(),
              full_text.substr(20, 8));
    EXPECT_EQ(fetch_reply({.fault = "echo", .stream = stream, .extra_messages = prefill}).get_text(),
              full_text);
    const std::string other =
        fetch_reply({.fault = "start_over", .stream = stream, .extra_messages = prompted}).get_text();
    EXPECT_EQ(full_text.find(other.substr(0, 4)), std::string::npos);
  }
}

TEST_P(MockTest, CallsDeclaredTool) {
  const std::string tools = GetParam() == Dialect::chat
                                ? R"("tools":[{"type":"function","function":{"name":"look"}}],)"
                                : R"("tools":[{"name":"look"}],)";
  for (const bool stream : {false, true}) {
    const dialect::Reply answer = fetch_reply({.stream = stream, .extra_fields = tools});
    EXPECT_EQ(answer.stop, StopReason::tool_calls);
    EXPECT_EQ(answer.blocks.at(0).name, "look");
    EXPECT_EQ(decode_arguments(answer.blocks.at(0)), make_synthetic_arguments());
    EXPECT_EQ(fetch_failure({.fault = "bad_arguments", .stream = stream, .extra_fields = tools}).kind,
              FailureClass::output_truncated);
  }
  for (const char* fault : {"cut@4", "output_truncated"}) {
    EXPECT_TRUE(
        is_truncated_call(fetch_reply({.fault = fault, .stream = true, .extra_fields = tools}).blocks.at(0)))
        << fault;
  }
  const std::string tool_result_request =
      R"({"model":"m","tools":[{"function":{"name":"look"}}],)"
      R"("messages":[{"role":"tool","tool_call_id":"c","content":"sunny"}]})";
  EXPECT_THAT(send_request("/v1/chat/completions", tool_result_request).body,
              HasSubstr(R"("finish_reason":"stop")"));
}

TEST_P(MockTest, CountsCallsAndTokens) {
  call_mock({.fault = "overloaded"});
  call_mock({.fault = "cut@5", .stream = true});
  call_mock({});
  EXPECT_EQ(send_request("/mock/stats", "", "GET").body,
            R"({"calls":3,"faults":2,"submitted_tokens":300,"input_tokens":200,"output_tokens":45,)"
            R"("calls_by_model":{"m":3}})");
}

TEST_P(MockTest, SlowFaultDelaysTheOutputButNotTheStartEvent) {
  const LocalResponse stream = call_mock({.fault = "slow:1h", .stream = true, .timeout = 300ms});
  EXPECT_EQ(stream.status, 200);
  EXPECT_THAT(stream.body, HasSubstr("mock_1"));
  EXPECT_EQ(dialect::read_stream(dialect::get_codec(GetParam()), stream.body).get_text(), "");
  EXPECT_EQ(call_mock({.fault = "slow:1h", .timeout = 50ms}).status, 0);

  for (const bool streamed : {false, true}) {
    const auto start = net::Clock::now();
    EXPECT_EQ(fetch_reply({.fault = "slow:60ms", .stream = streamed}).get_text(),
              make_synthetic_text(Tokens{40}));
    EXPECT_GE(net::Clock::now() - start, 60ms);
  }
}

TEST_P(MockTest, ServesAuxiliaryCallsAndRejectsInvalidRequests) {
  EXPECT_EQ(send_request("/v1/messages/count_tokens",
                         R"({"model":"m","messages":[{"role":"user","content":"four"}]})")
                .body,
            R"({"input_tokens":5})");
  const std::string body =
      send_request("/v1/embeddings", R"({"model":"m","input":["a","b"],"encoding_format":"base64"})").body;
  EXPECT_EQ(json::Document(body).get_root()["data"].at(1)["embedding"].get_string().size(), 64U);
  EXPECT_EQ(send_request("/v1/messages", "{").status, 400);
  EXPECT_EQ(send_request("/v1/messages", R"({"model":"m","max_tokens":1,"messages":[]})").status, 400);
  EXPECT_EQ(send_request("/v2", "{}").status, 404);
  EXPECT_THAT(call_mock({.fault = "overloded"}).body, HasSubstr("overloaded"));
}

INSTANTIATE_TEST_SUITE_P(Dialects, MockTest,
                         testing::Values(Dialect::chat, Dialect::messages, Dialect::responses),
                         [](const auto& test) { return std::string(name(test.param)); });

}  // namespace
}  // namespace tsugi::sim
