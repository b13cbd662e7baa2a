#include <fmt/format.h>
#include <gmock/gmock.h>

#include "config/load.hpp"
#include "config/wildcard.hpp"

namespace tsugi::config {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

/// Appends `text` to five providers, on lines 1 to 5. Every environment variable has its own name as its
/// value.
std::shared_ptr<const Settings> parse_with_providers(const std::string& text) {
  return parse_settings(R"(providers.openai = {}
    providers.anthropic = {}
    providers.vertex = { project = 'p', region = 'global', api_key_env = 'T' }
    providers.claude-proxy = { dialect = 'chat', base_url = 'http://127.0.0.1:1/v1', keyless = true }
    providers.forwarded = { dialect = 'chat', base_url = 'http://127.0.0.1:2/v1' }
  )" + text,
                        "/nonexistent", [](const std::string& variable) { return std::optional{variable}; });
}

TEST(Pools, ApplyCatalogThenModelThenDeploymentSettings) {
  const auto settings = parse_with_providers(R"(
    models.backup = { provider = 'claude-proxy' }
    [models.main]
    id = 'gpt-5.6-terra'
    max_output = 500
    price = { input = 1, output = 2 }
    max_concurrent = 3
    fallbacks = ['backup']
    summarizer = 'backup'
    deployments = [
      { provider = 'openai', weight = 3 },
      { provider = 'claude-proxy', id = 'local', priority = 2, window = 9000, price.output = 7 },
    ])");
  const ModelSpec& pool = *settings->find_client_model("main", Dialect::messages);
  const ModelSpec* backup = settings->find_client_model("backup", Dialect::messages);
  ASSERT_EQ(pool.deployments.size(), 2);
  const auto describe = [](const ModelSpec& spec) {
    return fmt::format("{} {} {} {} {} {}", spec.name, spec.deployment.name, spec.deployment.weight,
                       spec.deployment.priority, name(spec.provider->dialect),
                       to_dollars(spec.price->rates.output));
  };
  EXPECT_EQ(describe(pool), "main openai/gpt-5.6-terra 3 1 responses 2");
  EXPECT_EQ(describe(pool.deployments[0]), describe(pool));
  EXPECT_EQ(describe(pool.deployments[1]), "main claude-proxy/local 1 2 chat 7");
  EXPECT_GT(pool.context_window, Tokens{100'000});
  EXPECT_EQ(pool.deployments[1].context_window, Tokens{9000});
  for (const ModelSpec& member : pool.deployments) {
    EXPECT_EQ(member.max_output, Tokens{500});
    EXPECT_THAT(member.fallbacks, ElementsAre(backup));
    EXPECT_EQ(member.summarizer, backup);
    EXPECT_TRUE(member.deployments.empty());
  }
  const ModelSpec qualified = settings->make_unlisted_model("claude-proxy/local", Dialect::chat).value();
  EXPECT_EQ(qualified.listed_name, "main");
  EXPECT_EQ(qualified.price->rates.output, from_dollars(7));
  EXPECT_EQ(qualified.deployment.name, "");
}

TEST(Pools, SelectADialectPerDeploymentAsFallbackAndOpeningModel) {
  const auto settings = parse_with_providers(R"(
    session_opening = { model = 'pool', idle_timeout = '3s' }
    models.main = { provider = 'openai', fallbacks = ['pool'], summarizer = 'single' }
    models.single.deployments = [{ provider = 'openai' }]
    models.pool.deployments = [{ provider = 'openai', id = 'gpt-4.1' }, { provider = 'openai', id = 'gpt-5.6-terra' }])");
  const ModelSpec& requested = *settings->find_client_model("main", Dialect::chat);
  const ModelSpec& opening = settings->opening->model_by_dialect[Dialect::chat];
  for (const ModelSpec* pool : {requested.fallbacks.at(0), &opening}) {
    EXPECT_EQ(pool->deployments.at(0).provider->dialect, Dialect::chat);
    EXPECT_EQ(pool->deployments.at(1).provider->dialect, Dialect::responses);
  }
  EXPECT_EQ(requested.summarizer->deployments.at(0).deployment.name, "openai/single");
  EXPECT_EQ(opening.deployments[1].timeouts.idle, 3s);
  EXPECT_EQ(requested.fallbacks[0]->deployments[1].timeouts.idle, 5min);
}

TEST(Models, RejectInvalidPoolsAndPatterns) {
  std::string oversized_list;
  for (std::size_t index = 0; index <= max_deployments; ++index) {
    oversized_list += fmt::format("{{ provider = 'openai', id = 'm{}' }},", index);
  }
  const std::vector<std::pair<std::string, std::string>> cases{
      {"models.m.deployments = []", "models.m.deployments: must have 1 to 64 entries"},
      {"models.m.deployments = [" + oversized_list + "]", "must have 1 to 64 entries"},
      {"models.m = { provider = 'openai', deployments = [{ provider = 'openai' }] }",
       "together with provider"},
      {"models.m.deployments = [{ provider = 'openai' }, { provider = 'openai', id = 'm' }]",
       "\"openai/m\" is listed twice"},
      {"models.m.deployments = [{ provider = 'openai', weight = 0 }]",
       "weight: must be an integer from 1 to 1000000"},
      {"models.m.deployments = [{ id = 'x' }]", "deployments.provider: is required"},
      {"models.m.deployments = [{ provider = 'vertex', id = 'a/b' }]",
       "deployments.id: is part of a URL path"},
      {"models.m.deployments = [{ provider = 'openai', price.input = 1 }]",
       "deployments.price.output: is required"},
      {"models.m.deployments = [{ provider = 'openai' }, { provider = 'forwarded' }]",
       "\"forwarded/m\" would have no key"},
      {"models.m.deployments = [{ provider = 'forwarded' }, { provider = 'openai' }]\nmodels.n = { provider "
       "= 'openai', fallbacks = ['m'] }",
       "models.n.fallbacks: \"forwarded/m\" would have no key"},
      {"spend.daily_limit_usd = 1\nmodels.m.deployments = [{ provider = 'openai', id = 'gpt-4.1' }, { "
       "provider = 'claude-proxy' }]",
       "no price for its deployment claude-proxy/m"},
      {"models.'a*' = { provider = 'openai', id = 'x' }", "models.a*.id: cannot be set"},
      {"models.'a*'.deployments = [{ provider = 'openai', id = 'x' }]", "deployments.id: cannot be set"},
      {"models.'a*' = { provider = 'openai', price.input = 1 }", "price.output: is required"},
      {"models.'openai/*' = {}", "would never match"},
      {"models.'a*' = { provider = 'openai', fallbacks = ['ab*'] }", "must name one model"},
      {"models.'a*'.provider = 'openai'\nkeys.k = { key_env = 'K', models = ['b*'] }",
       "\"b*\" matches no model"},
      {"models.'a*'.provider = 'openai'\nkeys.k = { key_env = 'K', models = ['ab'] }\nsession_opening.model "
       "= 'forwarded/x'",
       "\"forwarded/x\" would have no key"},
  };
  for (const auto& test_case : cases) {
    EXPECT_THAT([&] { parse_with_providers(test_case.first); },
                testing::ThrowsMessage<SettingsError>(HasSubstr(test_case.second)));
  }
}

TEST(Wildcards, MatchAnyRunOfCharacters) {
  for (const char* pattern : {"*", "**", "abab", "abab*", "*abab", "a*b", "*b*b", "a*a*", "ab*ab"}) {
    EXPECT_TRUE(matches_pattern(pattern, "abab")) << pattern;
  }
  for (const char* pattern : {"", "aba", "b*", "*a", "aba*bab", "*b*b*b", "*c*", "A*"}) {
    EXPECT_FALSE(matches_pattern(pattern, "abab")) << pattern;
  }
  EXPECT_FALSE(matches_pattern("*a*a*a*a*a*ab*", std::string(4'000'000, 'a')));
  EXPECT_TRUE(has_common_match("a*", "*b"));
  EXPECT_FALSE(has_common_match("a*b", "a*c"));
}

TEST(Wildcards, ResolveByPrecedence) {
  const auto settings = parse_with_providers(R"(
    models.'*' = { provider = 'openai', max_output = 1 }
    models.'x-*' = { provider = 'openai', max_output = 2 }
    models.'*-x' = { provider = 'openai', max_output = 3 }
    models.'x-y*' = { provider = 'vertex', max_output = 4 }
    models.x-yz = { provider = 'openai' })");
  for (const auto& [model_name, expected] :
       {std::pair{"z", 1}, {"x-x", 2}, {"z-x", 3}, {"x-y-x", 4}, {"meta/z", 1}}) {
    EXPECT_EQ(settings->make_unlisted_model(model_name, Dialect::chat).value().max_output, Tokens{expected})
        << model_name;
  }
  EXPECT_EQ(settings->make_unlisted_model("anthropic/z", Dialect::chat).value().id, "z");
  for (const char* model_name : {"x-yz", "x-*", "", "x-y/../z", "vertex/a/b"}) {
    EXPECT_FALSE(settings->make_unlisted_model(model_name, Dialect::chat)) << model_name;
  }
  EXPECT_EQ(settings->find_client_model("x-*", Dialect::chat), nullptr);
}

TEST(Wildcards, ShareLimitsAndFallbacksAmongMatches) {
  const auto settings = parse_with_providers(R"(
    spend.daily_limit_usd = 5
    models.a = { provider = 'openai', id = 'gpt-4.1', fallbacks = ['claude-opus-5'] }
    [models.'claude-*']
    deployments = [{ provider = 'anthropic', price = { input = 1, output = 2 } }, { provider = 'vertex' }]
    max_concurrent = 2
    fallbacks = ['claude-haiku-4-5', 'a'])");
  const ModelSpec* haiku = settings->find_client_model("claude-haiku-4-5", Dialect::messages);
  const ModelSpec* listed = settings->find_client_model("a", Dialect::messages);
  EXPECT_THAT(haiku->fallbacks, ElementsAre(listed));
  EXPECT_THAT(listed->fallbacks.at(0)->fallbacks, ElementsAre(haiku, listed));
  EXPECT_EQ(haiku->context_window, Tokens{200'000});
  EXPECT_EQ(haiku->price->rates.cache_read, from_dollars(0.1));

  const ModelSpec match = settings->make_unlisted_model("claude-new", Dialect::messages).value();
  EXPECT_EQ(match.deployments.at(1).deployment.name, "vertex/claude-new");
  EXPECT_EQ(match.deployments[1].listed_name, "claude-*");
  EXPECT_THAT(match.deployments[1].fallbacks, ElementsAre(haiku, listed));
  EXPECT_FALSE(match.price) << "the second deployment has no price";
  EXPECT_TRUE(settings->model_limits.contains(match.listed_name));

  const ModelSpec qualified = settings->make_unlisted_model("anthropic/claude-new", Dialect::chat).value();
  EXPECT_EQ(qualified.listed_name, "claude-*");
  EXPECT_EQ(qualified.price->rates.output, from_dollars(2));
  EXPECT_EQ(settings->make_unlisted_model("openai/claude-new", Dialect::chat)->listed_name, "");
}

TEST(Wildcards, InAClientKeyNeverSelectAProvider) {
  const auto settings = parse_with_providers(R"(
    models.'*'.provider = 'anthropic'
    keys.k = { key_env = 'K', models = ['claude-*', '*-mini', 'openai/gpt-*'] })");
  for (const auto& [model_name, expected] : {std::pair{"claude-x", true},
                                             {"o-mini", true},
                                             {"openai/gpt-x", true},
                                             {"gpt-x", false},
                                             {"claude-proxy/x", false},
                                             {"openai/o-mini", false},
                                             {"anthropic/claude-x", false}}) {
    EXPECT_EQ(
        settings->client_keys.at(0).allows(settings->make_unlisted_model(model_name, Dialect::chat).value()),
        expected)
        << model_name;
  }
}

}  // namespace
}  // namespace tsugi::config
