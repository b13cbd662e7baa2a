#include <fstream>

#include <gmock/gmock.h>
#include <unistd.h>

#include "config/address.hpp"
#include "config/catalog.hpp"
#include "config/key_file.hpp"
#include "config/load.hpp"
#include "config/presets.hpp"

namespace tsugi::config {
namespace {

using namespace std::chrono_literals;
using enum Dialect;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// Every environment variable except XAI_API_KEY has its own name as its value.
std::shared_ptr<const Settings> parse_with_mock_environment(const std::string& text) {
  return parse_settings(text, "/nonexistent", [](const std::string& variable) {
    return variable == "XAI_API_KEY" ? std::nullopt : std::optional{variable};
  });
}

TEST(Presets, UseClientDialectIfSupported) {
  const std::vector<std::tuple<std::string, Dialect, Dialect, std::string>> cases{
      {"'openai'", chat, chat, "https://api.openai.com/v1"},
      {"'openai'", messages, responses, "https://api.openai.com/v1"},
      {"'openai', dialect = 'chat'", responses, chat, "https://api.openai.com/v1"},
      {"'azure', resource = 'r'", responses, responses, "https://r.openai.azure.com/openai/v1"},
      {"'deepseek'", messages, messages, "https://api.deepseek.com/anthropic"},
      {"'openrouter'", messages, messages, "https://openrouter.ai/api"},
      {"'llamacpp', base_url = 'http://a.test/x/v1'", messages, messages, "http://a.test/x"},
      {"'vertex', project = 'p', region = 'global', api_key_env = 'T'", chat, messages,
       "https://aiplatform.googleapis.com/v1/projects/p/locations/global/publishers/anthropic/models"},
      {"'vertex-gemini', project = 'p', region = 'eu', api_key_env = 'T'", chat, chat,
       "https://aiplatform.eu.rep.googleapis.com/v1/projects/p/locations/eu/endpoints/openapi"},
  };
  for (const auto& [text, client, upstream, url] : cases) {
    const auto settings = parse_with_mock_environment("providers.p = { preset = " + text + " }");
    const ProviderSpec& provider = *settings->make_unlisted_model("p/m", client)->provider;
    EXPECT_EQ(std::tuple(provider.dialect, format_display_url(provider.endpoint)), std::tuple(upstream, url))
        << text;
  }
}

TEST(Presets, DetermineApiKeySource) {
  const auto settings = parse_with_mock_environment(R"([providers]
    groq = {}
    ollama = {}
    vllm = { api_key_env = "MINE" }
    mistral = { callers_key = true }
    openai = { dialect = "chat", base_url = "http://a.test" })");
  EXPECT_THAT(settings->find_provider("groq")->keys, ElementsAre("GROQ_API_KEY"));
  EXPECT_THAT(settings->find_provider("vllm")->keys, ElementsAre("MINE"));
  EXPECT_FALSE(settings->find_provider("vllm")->keyless);
  EXPECT_TRUE(settings->find_provider("ollama")->keyless);
  EXPECT_TRUE(settings->find_provider("mistral")->uses_caller_key());
  EXPECT_TRUE(settings->find_provider("openai")->uses_caller_key());
  EXPECT_TRUE(parse_with_mock_environment("")->find_provider("openai")->uses_caller_key());
}

TEST(Presets, ReportErrorCause) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"[providers.grog]", "did you mean \"groq\"?"},
      {"providers.p.preset = 'azur'", "did you mean \"azure\"?"},
      {"[providers.xai]", "XAI_API_KEY has no valid key"},
      {"[providers.azure]", "resource: is required"},
      {"providers.azure.resource = 'a.test/x'", "resource: must be a name"},
      {"providers.groq.region = 'x'", "region: unknown key"},
      {"[providers.vertex]", "api_key_file: is required"},
      {"providers.groq.api_key_file = 'no'", "/nonexistent/no: cannot be read"},
      {"providers.groq = { api_key_env = 'A', callers_key = true }", "cannot be set together"},
      {"providers.groq.model_in_path = true", "needs the messages dialect"},
      {"[providers.groq]\n[models.'groq/a']\nfallbacks = ['grog/b']", "did you mean \"groq\"?"},
      {"spend.daily_limit_usd = 1\nsession_opening.model = 'groq/new'\n[providers.groq]", "groq/new.price"},
      {"session_opening.model = 'groq/a'\n[providers]\ngroq.callers_key = true\nvllm = {}",
       "would have no key"},
  };
  for (const auto& entry : cases) {
    EXPECT_THAT([&] { parse_with_mock_environment(entry.first); },
                ThrowsMessage<SettingsError>(HasSubstr(entry.second)));
  }
}

TEST(ModelNames, MayIncludeProviderPrefix) {
  const auto settings = parse_with_mock_environment(R"([providers]
    groq = {}
    anthropic = {}
    ollama = {}
    vertex = { project = "p", region = "us-east5", api_key_env = "T" })");
  EXPECT_EQ(settings->make_unlisted_model("groq/openai/gpt-oss-20b", chat)->id, "openai/gpt-oss-20b");
  EXPECT_EQ(settings->make_unlisted_model("claude-opus-5", messages)->provider->name, "anthropic");
  EXPECT_TRUE(settings->make_unlisted_model("vertex/claude-haiku-4-5@20251001", chat)->price);
  for (const char* invalid_name :
       {"groq/", "ambiguous", "vertex/a/b", "vertex/..", "vertex/a?b", "vertex/a:b"}) {
    EXPECT_FALSE(settings->make_unlisted_model(invalid_name, chat)) << invalid_name;
  }
}

TEST(ModelNames, AuxiliaryModelsFollowClientDialect) {
  const auto settings = parse_with_mock_environment(R"(
    session_opening.model = "openai/gpt-5.6-terra"
    providers.openai = {}
    models."openai/a" = { id = "b", fallbacks = ["openai/gpt-4o", "openai/gpt-5.6-terra"] })");
  const ModelSpec& requested = *settings->find_client_model("openai/a", chat);
  EXPECT_EQ(std::tuple(requested.id, requested.provider->dialect), std::tuple("b", chat));
  EXPECT_EQ(requested.fallbacks.at(0)->provider, requested.provider);
  EXPECT_EQ(requested.fallbacks.at(1)->provider->dialect, responses);
  EXPECT_EQ(settings->find_client_model("openai/a", responses)->fallbacks.at(0)->provider->dialect,
            responses);
  EXPECT_EQ(settings->opening->model_by_dialect[chat].provider->dialect, responses);
}

TEST(Catalog, FindsEveryRow) {
  for (const auto& [preset_name, preset] : get_presets()) {
    const auto ids = get_catalog_ids(preset.provider);
    EXPECT_EQ(ids.empty(), preset.catalog.empty()) << preset_name;
    for (const std::string_view id : ids) {
      ModelSpec model{.id = std::string(id), .provider = &preset.provider};
      fill_from_catalog(model);
      EXPECT_GT(std::min(model.context_window, model.max_output), Tokens{}) << id;
    }
  }
}

TEST(Catalog, LooksUpModelsByProviderAndId) {
  const auto settings = parse_with_mock_environment(R"([providers]
    openai = {}
    openrouter = {}
    ollama = {}
    relay = { dialect = "messages", base_url = "http://a.test" }
    own = { dialect = "chat", base_url = "http://a.test", keyless = true })");
  const auto model = [&](const char* qualified_name, Dialect client = chat) {
    return settings->make_unlisted_model(qualified_name, client).value();
  };
  const ModelSpec terra = model("openai/gpt-5.6-terra-2026-07-09");
  EXPECT_EQ(std::tuple(terra.context_window, terra.price->rates.output,
                       terra.price->get_rates(Tokens{272'001}).output),
            std::tuple(Tokens{1'050'000}, from_dollars(12), from_dollars(18)));
  EXPECT_FALSE(terra.chat_tools_with_reasoning || terra.sampling);
  const ModelSpec haiku = model("relay/claude-haiku-4-5");
  EXPECT_EQ(std::tuple(haiku.prefill, haiku.sampling, haiku.reasoning, haiku.price->rates.input),
            std::tuple(true, true, Reasoning::budget, from_dollars(1)));
  const ModelSpec opus = model("openrouter/anthropic/claude-opus-5.5", messages);
  EXPECT_EQ(std::tuple(opus.prefill, opus.forced_tools, opus.reasoning),
            std::tuple(false, false, Reasoning::adaptive));
  EXPECT_EQ(model("openrouter/anthropic/claude-opus-5.5").reasoning, Reasoning::effort);
  for (const char* model_name :
       {"ollama/gpt-4o", "own/gpt-4o", "openrouter/openrouter/auto", "openai/gpt-4"}) {
    EXPECT_FALSE(model(model_name).price) << model_name;
  }
}

TEST(Catalog, IsOverriddenBySettingsFile) {
  const auto settings = parse_with_mock_environment(R"(
    providers.openai = {}
    models."openai/gpt-5.6-terra" = { window = 9, efforts = ["low"], price = { input = 1, cache_write = 7 } })");
  const ModelSpec& model = *settings->find_model("openai/gpt-5.6-terra");
  const TokenPrices& rates = model.price->rates;
  EXPECT_EQ(std::tuple(model.context_window, model.max_output), std::tuple(Tokens{9}, Tokens{128'000}));
  EXPECT_THAT(model.efforts, ElementsAre(Effort::low));
  EXPECT_EQ(
      std::tuple(rates.output, rates.cache_read, rates.cache_write, model.price->long_context->rates.input),
      std::tuple(from_dollars(12), from_dollars(0.1), from_dollars(7), from_dollars(2)));
}

TEST(KeyFile, IsRereadOncePerSecondAndRetainsKeyDuringRotation) {
  const std::string path = testing::TempDir() + "tsugi-token-" + std::to_string(getpid());
  const KeyFile::Clock::time_point start;
  std::ofstream(path) << "\xEF\xBB\xBFone\r\n\r\n";
  KeyFile file(path);
  EXPECT_EQ(file.get_key(start), "one");
  std::ofstream(path) << "two";
  EXPECT_EQ(file.get_key(start + 999ms), "one");
  EXPECT_EQ(file.get_key(start + 1s), "two");
  std::ofstream(path) << "";
  EXPECT_EQ(file.get_key(start + 2s), "two");
  EXPECT_THROW(KeyFile{path}, SettingsError);
  std::filesystem::remove(path);
}

}  // namespace
}  // namespace tsugi::config
