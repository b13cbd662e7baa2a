#include <string>
#include <vector>

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "json/patch.hpp"
#include "json/writer.hpp"

namespace tsugi::json {
namespace {

TEST(Document, PreservesRawValues) {
  const std::string text =
      R"( { "big" : 12345678901234567890123 , "l\u006fne":"\ud83d", "list":[ {"a":[1]} , null ] } )";
  const Document document(text);
  EXPECT_EQ(document.get_root()["big"].get_raw(), "12345678901234567890123");
  EXPECT_EQ(document.get_root()["lone"].get_escaped().bytes, R"(\ud83d)");
  EXPECT_EQ(document.get_root()["list"].at(0).get_raw(), R"({"a":[1]})");
  EXPECT_EQ(document.get_root()["list"].size(), 2);
  EXPECT_FALSE(document.get_root()["none"]["deeper"].at(3).exists());
}

TEST(Document, IndexesOnlyToRequestedDepth) {
  const Document document(R"({"a":{"b":[1,2] } ,"c":[]})", {.depth = 1});
  EXPECT_EQ(document.get_root()["a"].get_raw(), R"({"b":[1,2] })");
  EXPECT_TRUE(document.get_root()["a"].empty());
  EXPECT_EQ(document.get_root()["c"].get_raw(), "[]");
}

TEST(Document, ChecksNestingAndPrefixBelowIndexedDepth) {
  const auto make_nested = [](int levels, const std::string& content) {
    return "[\"]]]]\"," + std::string(levels, '[') + content + std::string(levels, ']') + "]";
  };
  const ParseOptions options{.depth = 1, .search_prefix = "~tag"};
  EXPECT_TRUE(Document(make_nested(max_nesting - 1, ""), options).get_root().exists());
  EXPECT_EQ(Document(make_nested(max_nesting, ""), options).get_error(),
            "it nests more than 256 levels deep");
  EXPECT_TRUE(Document(make_nested(9, R"({"a":"~tagged"})"), options).has_prefix_match());
  EXPECT_FALSE(Document(make_nested(9, R"({"~tag":"a ~tag"},"~ta","")"), options).has_prefix_match());
}

TEST(Document, IgnoresPaddingBytes) {
  for (const std::string_view truncated : {R"({"a":{"b":1})", "[[[1]"}) {
    const std::string padded = std::string(truncated) + std::string(padding, truncated.back());
    EXPECT_FALSE(
        Document(std::string_view{padded}.substr(0, truncated.size()), {.padded = true}).get_root().exists());
  }
}

TEST(Document, RejectsMalformedText) {
  const std::vector<std::string> texts = {"",
                                          "7",
                                          "{",
                                          R"({"a":1}{})",
                                          R"({"a":1,})",
                                          R"({"a" 1})",
                                          R"({"a":})",
                                          R"({"a":tru})",
                                          R"({"a":nul})",
                                          R"({"a":"b":"c"})",
                                          "[1 2]",
                                          "[[1}]",
                                          "[\"\xff\"]",
                                          "[\"\n\"]",
                                          R"({"a":[}]})",
                                          "[01]",
                                          R"({"a":{})",
                                          "[1]]",
                                          std::string(300, '[') + std::string(300, ']')};
  for (const std::string& text : texts) {
    const Document document(text);
    EXPECT_FALSE(document.get_root().exists()) << text;
    EXPECT_FALSE(document.get_error().empty()) << text;
  }
}

TEST(Document, HandlesArbitraryTokenSequences) {
  EXPECT_TRUE(rc::check([] {
    const auto token = rc::gen::element<std::string>("{", "}", "[", "]", ",", ":", "\"a\"", "1", "null", " ");
    std::string text = "[";
    for (const std::string& token_text : *rc::gen::container<std::vector<std::string>>(token)) {
      text += token_text;
    }
    text += "]";
    const Document document(text, {.depth = *rc::gen::inRange(0, 4)});
    RC_ASSERT(!document.get_root().exists() || document.get_root().get_raw() == text);
  }));
}

TEST(Escape, DecodesPairsAndReplacesLoneSurrogates) {
  EXPECT_EQ(unescape({R"(a\n\"\\\/\u00e9\ud83d\ude00)"}), "a\n\"\\/é😀");
  EXPECT_EQ(unescape({R"(\ud83dx\ude00)"}), "\uFFFDx\uFFFD");
  EXPECT_EQ(escape("a\xff"), "a\uFFFD");
}

TEST(Escape, QuotingRoundTripsAnyText) {
  EXPECT_TRUE(rc::check([](const std::string& bytes) {
    const std::string text = unescape({escape(bytes)});
    const std::string wrapped = "[" + quote(text) + "]";
    RC_ASSERT(Document(wrapped).get_root().at(0).get_string() == text);
  }));
}

TEST(Patch, SetIgnoresNonObjects) {
  const std::string text = R"(["x",1,[]])";
  const Document document(text);
  Patch patch(text);
  for (const Value element : document.get_root()) {
    patch.set(element, "a", "1");
  }
  EXPECT_EQ(patch.str(), text);
}

TEST(Patch, PreservesUneditedBytes) {
  const std::string text = R"({ "model" : "a", "max_tokens": 5, "options": {} })";
  const Document document(text);
  Patch patch(text);
  patch.set(document.get_root(), "new", "1");
  patch.set(document.get_root()["options"], "x", "1");
  patch.set(document.get_root()["options"], "y", "2");
  patch.rename(document.get_root()["max_tokens"], "budget");
  patch.set(document.get_root(), "model", R"("b")");
  EXPECT_EQ(patch.str(), R"({ "model" : "b", "budget": 5, "options": {"x":1,"y":2} ,"new":1})");
}

TEST(Patch, ErasesAnySubsetOfMembers) {
  const std::string text = R"({ "0":0 , "1":1,"2":2, "3":3 })";
  const Document document(text);
  for (unsigned subset = 0; subset < 16; ++subset) {
    Patch patch(text);
    patch.erase_if(document.get_root(),
                   [&](Value member) { return (subset >> *member.get_integer() & 1U) != 0; });
    const std::string edited = patch.str();
    const Document result(edited);
    ASSERT_TRUE(result.get_root().is_object()) << edited;
    for (unsigned index = 0; index < 4; ++index) {
      EXPECT_EQ(result.get_root()[std::to_string(index)].exists(), (subset >> index & 1U) == 0) << edited;
    }
  }
}

}  // namespace
}  // namespace tsugi::json
