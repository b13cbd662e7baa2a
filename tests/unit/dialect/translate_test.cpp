#include "dialect/translate.hpp"

#include <gmock/gmock.h>

#include "dialect/reply_reader.hpp"
#include "dialect/request_patch.hpp"
#include "dialect/response_transform.hpp"
#include "dialect/signature.hpp"
#include "sample_replies.hpp"

namespace tsugi::dialect {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr std::string_view tool_conversation = R"({"model":"m","max_tokens":2000,"temperature":0.5,
  "tools":[{"type":"function","function":{"name":"look","parameters":{"type":"object"}}}],
  "tool_choice":{"type":"function","function":{"name":"look"}},"parallel_tool_calls":false,
  "messages":[{"role":"system","content":"Be brief."},
    {"role":"user","content":[{"type":"text","text":"lone \ud83d"},
      {"type":"image_url","image_url":{"url":"data:image/png;base64,AAAA"}}]},
    {"role":"assistant","content":"Looking.","tool_calls":[
      {"id":"a","type":"function","function":{"name":"look","arguments":"{\"n\":12345678901234567890}"}},
      {"id":"b","type":"function","function":{"name":"look","arguments":"{}"}}]},
    {"role":"tool","tool_call_id":"a","content":"one"},{"role":"tool","tool_call_id":"b","content":"two"},
    {"role":"user","content":"And now?"}]})";

struct Upstream {
  explicit Upstream(Dialect api_dialect, std::string name = "p")
      : provider{.name = std::move(name), .dialect = api_dialect} {}

  std::string translate(const Request& request) const {
    return translate_request(
        request,
        {.model = model, .max_tokens = request.get_max_tokens(), .tag = make_signature_tag(provider)});
  }

  ProviderSpec provider;
  ModelSpec model{.id = "m", .provider = &provider};
};

TEST(Translate, PreservesConversationInEveryRoundTrip) {
  const Upstream chat(Dialect::chat);
  const Request original(get_codec(Dialect::chat), std::string(tool_conversation));
  for (const Dialect first : samples::dialects) {
    for (const Dialect second : samples::dialects) {
      const Request first_request(get_codec(first), Upstream(first).translate(original));
      const Request second_request(get_codec(second), Upstream(second).translate(first_request));
      ASSERT_EQ(find_untranslatable_feature(second_request, Dialect::chat), std::nullopt);
      EXPECT_EQ(chat.translate(second_request), chat.translate(original)) << name(first) << name(second);
    }
  }
  EXPECT_THAT(chat.translate(original), HasSubstr(R"(lone \ud83d)"));
  EXPECT_THAT(Upstream(Dialect::messages).translate(original),
              HasSubstr(R"("input":{"n":12345678901234567890})"));
}

TEST(Translate, ReportsUntranslatableFeatures) {
  const auto find_feature = [](Dialect from, std::string_view members, Dialect to) {
    return find_untranslatable_feature(
               Request(get_codec(from), R"({"model":"m","messages":[],)" + std::string(members) + "}"), to)
        .value_or("");
  };
  using enum Dialect;
  EXPECT_THAT(find_feature(chat, R"("n":2)", messages), HasSubstr("choices"));
  EXPECT_THAT(find_feature(chat, R"("stop":"x")", responses), HasSubstr("stop sequences"));
  EXPECT_THAT(find_feature(chat, R"("response_format":{"type":"json_object"})", messages),
              HasSubstr("no schema"));
  EXPECT_THAT(find_feature(messages, R"("tools":[{"type":"web_search_20250305"}])", chat),
              HasSubstr("web_search"));
  EXPECT_THAT(find_feature(responses, R"("previous_response_id":"r")", chat),
              HasSubstr("provider-side state"));
}

TEST(Signatures, AreSentOnlyToTheirIssuer) {
  const Upstream issuer(Dialect::messages, "issuer");
  const Upstream other(Dialect::messages, "other");
  const Reply reply = samples::make_reply(
      {{.kind = BlockKind::thinking, .text = "hm", .signature = "SIGNED"}, samples::make_text_block("hi")});
  const ResponseTransform transform{
      .from = Dialect::messages, .to = Dialect::messages, .tag = make_signature_tag(issuer.provider)};
  const std::string body = get_codec(Dialect::messages).write_reply(reply);
  const std::string tagged_body = patch_model_and_signatures(json::Document(body).get_root(), transform);
  const Request next_request(get_codec(Dialect::messages),
                             R"({"model":"m","messages":[{"role":"assistant","content":)" +
                                 std::string(json::Document(tagged_body).get_root()["content"].get_raw()) +
                                 "}]}");
  EXPECT_THAT(*filter_signatures(next_request, issuer.provider, false), HasSubstr(R"("signature":"SIGNED")"));
  EXPECT_THAT(*filter_signatures(next_request, other.provider, true), Not(HasSubstr("thinking")));
  EXPECT_THAT(Upstream(Dialect::responses, "issuer").translate(next_request), Not(HasSubstr("SIGNED")));
}

TEST(Signatures, RoundTripThroughAnotherDialect) {
  const Upstream issuer(Dialect::messages);
  const Reply reply = samples::make_reply(
      {{.kind = BlockKind::thinking, .text = "hm", .signature = "SIGNED"},
       {.kind = BlockKind::thinking, .name = "redacted_thinking", .signature = "HIDDEN"}});
  const ResponseTransform transform{
      .from = Dialect::messages, .to = Dialect::responses, .tag = make_signature_tag(issuer.provider)};
  const std::string body = get_codec(Dialect::responses).write_reply(apply_transform(reply, transform));
  const Request next_request(
      get_codec(Dialect::responses),
      R"({"model":"m","input":)" + std::string(json::Document(body).get_root()["output"].get_raw()) + "}");
  EXPECT_THAT(issuer.translate(next_request),
              HasSubstr(R"({"type":"thinking","thinking":"hm","signature":"SIGNED"},)"
                        R"({"type":"redacted_thinking","data":"HIDDEN"})"));
}

TEST(RequestPatch, AdaptsParametersOnlyForFallbackModel) {
  Upstream upstream(Dialect::messages);
  upstream.model.sampling = false;
  upstream.model.reasoning = Reasoning::adaptive;
  const Request request(get_codec(Dialect::messages),
                        R"({"temperature":1,"model":"m","max_tokens":9000,)"
                        R"("thinking":{"type":"enabled","budget_tokens":8000},"messages":[]})");
  EXPECT_EQ(patch_parameters(request, {.model = upstream.model, .max_tokens = Tokens{9'000}}, false).str(),
            request.get_body());
  EXPECT_EQ(patch_parameters(request, {.model = upstream.model, .max_tokens = Tokens{9'000}}, true).str(),
            R"({"model":"m","max_tokens":9000,"thinking":{"type":"adaptive"},"messages":[]})");
  EXPECT_THAT(patch_parameters(request, {.model = upstream.model, .max_tokens = Tokens{4'000}}, false).str(),
              HasSubstr(R"("budget_tokens":3000)"));
}

}  // namespace
}  // namespace tsugi::dialect
