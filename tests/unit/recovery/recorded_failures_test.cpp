#include <fstream>

#include <gtest/gtest.h>

#include "json/document.hpp"
#include "recovery/classify.hpp"

namespace tsugi::recovery {
namespace {

Failure classify_line(json::Value line) {
  std::vector<Header> headers;
  for (const json::Value header : line["headers"]) {
    headers.push_back({header.get_key().bytes, header.get_escaped().bytes});
  }
  return classify_response(ErrorClassifier{}, *from_name<Dialect>(line["dialect"].get_string()),
                           static_cast<int>(*line["status"].get_integer()), headers,
                           line["body"].get_string());
}

TEST(RecordedFailures, ClassifiesEveryUnambiguousCase) {
  std::ifstream file(TSUGI_SOURCE_DIR "/../shared/failures.jsonl");
  if (!file) {
    GTEST_SKIP() << "../shared/failures.jsonl does not exist";
  }
  int checked_count = 0;
  for (std::string text; std::getline(file, text);) {
    const json::Document document(text);
    const json::Value expected = document.get_root()["expect"];
    if (document.get_root()["arguable"].is_true()) {
      continue;
    }
    SCOPED_TRACE(document.get_root()["id"].get_string());
    const Failure failure = classify_line(document.get_root());
    EXPECT_EQ(name(failure.kind), expected["class"].get_string());
    EXPECT_EQ(failure.retry_after.value_or(Duration{}).count(),
              expected["retry_after_ms"].get_integer().value_or(0));
    EXPECT_EQ(failure.context_window, expected["window"].get_tokens());
    EXPECT_EQ(failure.input_tokens, expected["input_tokens"].get_tokens());
    EXPECT_EQ(failure.output_limit, expected["output_limit"].get_tokens());
    ++checked_count;
  }
  EXPECT_GT(checked_count, 0);
}

}  // namespace
}  // namespace tsugi::recovery
