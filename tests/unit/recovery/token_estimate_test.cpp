#include "recovery/token_estimate.hpp"

#include <string>
#include <utility>
#include <vector>

#include <gtest/gtest.h>
#include <rapidcheck.h>

namespace tsugi::recovery {
namespace {

using dialect::Part;
using dialect::PartKind;

TEST(TokenEstimate, ApproximatesTokenizerForEachTextType) {
  // Counted by o200k_base.
  const std::vector<std::pair<std::string, double>> cases{
      {"When a call fails, the gateway finds the cause and applies the repair that fits it.", 18},
      {"for (int i = 0; i < rows.size(); ++i) { total += rows[i].cost; }", 25},
      {R"({"path":"src/main.cpp","line":120,"tags":["open","slow"]})", 18},
      {"呼び出しが失敗したとき、原因を調べて、それに合った修復を行います。", 26},
      {"Если вызов не удался, шлюз находит причину и исправляет запрос.", 18},
      {"1048576,20270102,31415926,65535,299792458", 18},
      {"9f2c41d07be3a65810cf4e7d92ab306c5e81f7d4", 28},
  };
  for (const auto& [text, expected] : cases) {
    EXPECT_NEAR(static_cast<double>(estimate_tokens(text).count()), expected, expected / 4) << text;
  }
  EXPECT_EQ(estimate_tokens(""), Tokens{0});
}

TEST(TokenEstimate, DecodesEscapeSequences) {
  std::string plain;
  std::string escaped;
  // Several copies, so that rounding hides no difference.
  for (int copy = 0; copy < 12; ++copy) {
    plain += "継ぎ é я 😀<a>\n\t\"quoted words\" a/b \\ ";
    escaped += R"(\u7d99\u304E \u00e9 \u044f \ud83d\ude00\u003ca>\n\t\"quoted words\" a\/b \\ )";
  }
  EXPECT_EQ(estimate_tokens(plain), estimate_tokens(escaped));
}

TEST(TokenEstimate, StaysInBoundsOnTruncatedEscape) {
  const std::string_view full_text = R"(some words\u304e)";
  for (std::size_t size = 1; size <= full_text.size(); ++size) {
    const std::vector<char> exact(full_text.begin(), full_text.begin() + size);
    EXPECT_GT(estimate_tokens(std::string_view(exact.data(), size)), Tokens{0});
  }
}

TEST(TokenEstimate, IsAdditiveOverConcatenation) {
  EXPECT_TRUE(rc::check([](const std::string& first, const std::string& second) {
    const std::string left = json::escape(first);
    const std::string right = json::escape(second);
    const Tokens separate_sum = estimate_tokens(left) + estimate_tokens(right);
    RC_ASSERT(std::abs(estimate_tokens(left + right).count() - separate_sum.count()) <= 3);
  }));
}

TEST(TokenEstimate, SamplesALongTextWithoutBias) {
  const std::vector<std::string> lines{R"(\u547c\u3073\u51fa\u3057)", R"(    total = row[\"price\"]\n)",
                                       std::string(500, ' ') + std::string(524, '7')};
  std::string full_text;
  Tokens sum;
  for (const std::string& line : lines) {
    std::string chunk;
    while (chunk.size() + line.size() <= 1024) {
      chunk += line;
    }
    for (int copy = 0; copy < 300; ++copy) {
      full_text += chunk;
      sum += estimate_tokens(chunk);
    }
    EXPECT_LE(std::abs(estimate_tokens(full_text).count() - sum.count()), sum.count() / 20) << line;
  }
}

TEST(TokenEstimate, EstimatesImageFromHeader) {
  const std::vector<std::pair<std::string_view, int>> cases{
      {"iVBORw0KGgoAAAANSUhEUgAAA+gAAALu", 1000},         // PNG, 1000 by 750.
      {"iVBORw0KGgoAAAANSUhEUgAAAAEAAAAB", 85},           // 1 by 1.
      {"iVBORw0KGgoAAAANSUhEUv//////////", 1600},         // Maximum dimensions.
      {"/9j/4AAQSkZJRgABAQAAAQABAAD/wAARCAJYAyAD", 640},  // JPEG, 800 by 600.
      {"/9j/4AAQSkZJRgABAQAAAQABAAD/wgARCAJYAyAD", 640},  // Progressive.
      {"iVBORw0KGgoAAAAN", 1600},                         // Truncated before the dimensions.
      {"/9j/4AAA", 1600},                                 // A zero-length segment.
      {"R0lGODlhAQABAAAAACw=", 1600},
      {"", 1600},
  };
  for (const auto& [base64, tokens] : cases) {
    EXPECT_EQ(estimate_tokens(Part{.kind = PartKind::image, .media = {.base64 = {base64}}}), Tokens{tokens})
        << base64;
  }
}

TEST(TokenEstimate, CountsMaxOfReasoningTextAndSignature) {
  const std::string block = R"({"signature":")" + std::string(600, 'Q') + R"("})";
  const json::Document document(block);
  Part reasoning{
      .kind = PartKind::thinking, .text = {"A summary."}, .signature = document.get_root()["signature"]};
  EXPECT_EQ(estimate_tokens(reasoning), Tokens{100});

  const std::string long_text(3000, 'x');
  reasoning.text = {long_text};
  EXPECT_EQ(estimate_tokens(reasoning), estimate_tokens(long_text));
}

}  // namespace
}  // namespace tsugi::recovery
