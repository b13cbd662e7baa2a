#include "recovery/classifier/error_classifier.hpp"

#include <fstream>
#include <stdexcept>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "json/document.hpp"
#include "json/writer.hpp"

namespace tsugi::recovery {
namespace {

using namespace std::chrono_literals;
using enum FailureClass;

Failure classify_error(int status, std::string_view body, const std::vector<Header>& headers = {}) {
  return ErrorClassifier{}.classify(status, headers, body);
}

template <class Amount>
std::optional<std::int64_t> get_count(std::optional<Amount> amount) {
  return amount ? std::optional<std::int64_t>{amount->count()} : std::nullopt;
}

// The cases are providers' messages in rebuilt envelopes, model-labelled.
TEST(ErrorClassifier, ReturnsExpectedClassAndTokenCounts) {
  std::ifstream cases{TSUGI_SOURCE_DIR "/tests/unit/recovery/error_cases.jsonl"};
  int case_count = 0;
  for (std::string line; std::getline(cases, line); ++case_count) {
    SCOPED_TRACE(line);
    const json::Document document{line};
    const json::Value row = document.get_root();
    const json::Value expected = row["expect"];
    const Failure failure =
        classify_error(static_cast<int>(row["status"].get_integer().value()), row["body"].get_string());
    EXPECT_EQ(name(failure.kind), expected["class"].get_string());
    EXPECT_EQ(get_count(failure.retry_after), expected["retry_after_ms"].get_integer());
    EXPECT_EQ(get_count(failure.context_window), expected["window"].get_integer());
    EXPECT_EQ(get_count(failure.input_tokens), expected["input_tokens"].get_integer());
    EXPECT_EQ(get_count(failure.output_limit), expected["output_limit"].get_integer());
  }
  EXPECT_GT(case_count, 150);
}

TEST(ErrorClassifier, DistinguishesSizeLimits) {
  const Failure per_minute =
      classify_error(429, "On tokens per min (TPM): Limit 500, Requested 900. Try again in 9s.");
  EXPECT_EQ(per_minute.kind, context_too_long);
  EXPECT_EQ(per_minute.limit, SizeLimit::per_minute);
  EXPECT_EQ(per_minute.token_rate_limit, Tokens{500});
  EXPECT_FALSE(per_minute.context_window || per_minute.retry_after);
  EXPECT_EQ(classify_error(413, "").limit, SizeLimit::bytes);
  EXPECT_EQ(classify_error(413, "The prompt is too long").limit, SizeLimit::context_window);
}

TEST(ErrorClassifier, UsesFirstPositiveRetryDelay) {
  const std::string_view body = R"({"error":{"message":"Retry in 1 minute and 5 seconds","retry_after":7}})";
  EXPECT_EQ(classify_error(429, body, {{"retry-after", "2"}, {"retry-after-ms", "30"}}).retry_after, 30ms);
  EXPECT_EQ(classify_error(429, body, {{"retry-after", "2.5"}, {"retry-after-ms", "0"}}).retry_after, 2500ms);
  EXPECT_EQ(classify_error(429, body, {{"retry-after", "-1"}}).retry_after, 7s);
  EXPECT_EQ(classify_error(429, "Retry in 1 minute and 5 seconds").retry_after, 65s);
  EXPECT_EQ(classify_error(429, "", {{"retry-after", "7200"}}).kind, quota_exhausted);
}

TEST(ErrorClassifier, RetryDateIsRelativeToDateHeaderOrSystemClock) {
  const Header retry_header{"retry-after", "Fri, 01 Jan 2027 00:00:10 GMT"};
  EXPECT_EQ(classify_error(429, "", {retry_header, {"date", "Thu, 31 Dec 2026 23:59:50 GMT"}}).retry_after,
            20s);
  EXPECT_FALSE(
      classify_error(429, "", {retry_header, {"date", "Fri, 01 Jan 2027 00:01:00 GMT"}}).retry_after);
  EXPECT_FALSE(classify_error(429, "", {retry_header}).retry_after);
  EXPECT_GT(classify_error(429, "", {{"retry-after", "Fri, 01 Jan 2100 00:00:00 GMT"}}).retry_after, 24h);
}

TEST(ErrorClassifier, ReadsBedrockErrorTypeHeader) {
  EXPECT_EQ(classify_error(400, "{}", {{"x-amzn-errortype", "ThrottlingException:ns"}}).kind, rate_limited);
}

TEST(ErrorClassifier, IgnoresEchoedContent) {
  for (const std::string_view body : {
           R"({"error":{"message":"Failed","failed_generation":"prompt is too long"}})",
           R"({"error":{"message":"Bad type [input_value='prompt is too long']"}})",
           R"({"error":{"message":"Bad item {'content': 'prompt is too long'}"}})",
           R"({"choices":[{"message":{"content":"prompt is too long"},"finish_reason":"error"}]})",
           R"({"response":{"output":[],"metadata":{"message":"prompt is too long"},"error":{}}})",
       }) {
    EXPECT_EQ(classify_error(400, body).kind, invalid_request) << body;
  }
}

TEST(ErrorClassifier, AppliesUserRulesFirst) {
  const std::vector<ClassifierRule> rules{{"pool \\d+ DRAINED", 400, overloaded},
                                          {"^E_BIG$", std::nullopt, context_too_long}};
  const ErrorClassifier classifier{rules};
  EXPECT_EQ(classifier.classify(400, {}, "Invalid API key: pool 7 drained").kind, overloaded);
  EXPECT_EQ(classifier.classify(500, {}, "pool 7 drained").kind, server_error);
  const Failure overflow =
      classifier.classify(500, {}, R"({"code":"e_big","message":"context size is 512"})");
  EXPECT_EQ(overflow.kind, context_too_long);
  EXPECT_EQ(overflow.context_window, Tokens{512});
}

TEST(ErrorClassifier, RejectsInvalidRule) {
  for (const ClassifierRule& rule : {ClassifierRule{"(", std::nullopt, auth}, {"fine", std::nullopt, ok}}) {
    EXPECT_THROW(ErrorClassifier(std::span(&rule, 1)), std::invalid_argument);
  }
}

TEST(ErrorClassifier, HandlesOversizedNestedAndMalformedBodies) {
  const std::string huge_body =
      R"({"error":{"message":"prompt is too long","input":")" + std::string(9 << 20, 'x');
  EXPECT_EQ(classify_error(400, huge_body).kind, context_too_long);
  EXPECT_EQ(classify_error(502, R"({"error":)" + std::string(100'000, '[')).kind, server_error);
  EXPECT_EQ(classify_error(400, "\xEF\xBB\xBF\r\n{\"message\":\"Overloaded\"}\r\n").kind, overloaded);
  EXPECT_EQ(classify_error(400, "context length is 99999999999999999 tokens: exceeded").context_window,
            max_token_count);
  const std::string_view wrapped = "\xFF x {'error': {'message': \"a\\'b\", 'loc': ('a',), 'code': None}}";
  for (std::size_t size = 0; size <= wrapped.size(); ++size) {
    EXPECT_EQ(classify_error(200, wrapped.substr(0, size)).kind, server_error) << size;
  }
}

TEST(ErrorMessage, ReturnsInnermostMessage) {
  const std::string inner = R"({"error":{"message":"Bad tool"}})";
  EXPECT_EQ(extract_error_message(inner), "Bad tool");
  EXPECT_EQ(extract_error_message(R"({"error":{"message":"Provider returned error","metadata":{"raw":)" +
                                  json::quote(inner) + "}}}"),
            "Bad tool");
  EXPECT_EQ(extract_error_message(R"({"message":"Error code: 400 - {'error': {'message': 'Bad tool'}}"})"),
            "Bad tool");
  EXPECT_EQ(extract_error_message(R"({"detail":[{"loc":["body","model"],"msg":"Required"}]})"),
            "model: Required");
  EXPECT_EQ(extract_error_message("<html><title>502\r\n Bad Gateway</title><p>more</p>"), "502 Bad Gateway");
  EXPECT_EQ(extract_error_message(" plain words\n"), "plain words");
  EXPECT_EQ(extract_error_message("{}"), "");
}

}  // namespace
}  // namespace tsugi::recovery
