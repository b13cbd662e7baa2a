#include "config/load.hpp"

#include <map>

#include <gmock/gmock.h>

#include "config/address.hpp"

namespace tsugi::config {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::Pair;

Environment make_environment(std::map<std::string, std::string> variables) {
  return [variables = std::move(variables)](const std::string& name) {
    return variables.contains(name) ? std::optional{variables.at(name)} : std::nullopt;
  };
}

std::shared_ptr<const Settings> parse_test_settings(const std::string& text) {
  return parse_settings(
      text, "/etc/tsugi",
      make_environment(
          {{"HOME", "/home/u"}, {"KEY", "secret\n"}, {"APP", "app-key"}, {"EMPTY", ""}, {"ODD", "a\nb"}}));
}

std::string get_errors(const std::string& text) {
  try {
    parse_test_settings(text);
  } catch (const SettingsError& error) {
    return error.what();
  }
  return "";
}

// `provider` has 3 lines and `model` has 5; expected errors depend on these counts.
const std::string provider_toml = "[providers.p]\ndialect = 'chat'\nbase_url = 'http://127.0.0.1:1/v1'\n";
const std::string model_toml = provider_toml + "[models.main]\nprovider = 'p'\n";
const std::string public_listener = "server.listen = '0.0.0.0:1'\n" + provider_toml;

TEST(Settings, ReadsAdmissionControl) {
  const auto settings = parse_test_settings(R"(
    breaker = { cooldown = "2s", failures_in_a_row = 3, failure_rate = 0.25, least_calls = 8 }
    recovery.retry_budget = { floor = 4, refill = "1s", ratio = 1 }
  )" + provider_toml + "api_key_env = ['KEY', 'APP']");
  const auto& [consecutive_failures, rate, min_calls, cooldown] = settings->health.breaker;
  EXPECT_EQ(std::tuple(consecutive_failures, rate, min_calls, cooldown), std::tuple(3, 0.25, 8, 2s));
  const auto& [floor, refill, ratio] = settings->health.retry_budget;
  EXPECT_EQ(std::tuple(floor, refill, ratio), std::tuple(4, 1s, 1.0));
  EXPECT_THAT(settings->providers.front().keys, ElementsAre("secret", "app-key"));

  EXPECT_THAT(get_errors(provider_toml + "api_key_env = []"), HasSubstr("at least one"));
  EXPECT_THAT(get_errors(provider_toml + "api_key_env = ['KEY', 'KEY']"), HasSubstr("same key twice"));
  EXPECT_THAT(get_errors(provider_toml + "api_key_env = ['KEY', 'EMPTY']"), HasSubstr("EMPTY is unset"));
  EXPECT_THAT(get_errors(model_toml + "max_concurrent = 0"), HasSubstr("models.main.max_concurrent"));
}

TEST(Settings, ReadsEveryKey) {
  const auto settings = parse_test_settings(R"(
    server = { listen = "[::1]:0", threads = 3, keep_alive = "2s" }
    store.path = "state/x.db"
    [recovery]
    backoff = "10ms"
    max_backoff = "1.5s"
    deadline = "1h"
    max_attempts = 4
    switch_after = 2
    switch_after_hint = "3s"
    max_output_factor = 5
    deliberate_cap = 0
    keep_messages = 9
    connect_timeout = "1s"
    reply_timeout = "2s"
    first_output_timeout = "3s"
    idle_timeout = "4s"
    budgets = { overloaded = 0 }
    rules = [{ pattern = "busy", status = 400, class = "overloaded" }]
    [providers.p]
    dialect = "messages"
    base_url = "https://Example.test:8443/a%20b/?v=1"
    api_key_env = "KEY"
    headers = { X-Team = "blue" }
    [models."a.1"]
    provider = "p"
    id = "upstream"
    window = 1000
    max_output = 100
    price = { input = 4, output = 0.5, long_context = { above = 500, input = 8, output = 1, cache_read = 2 } }
    prefill = true
    tools = false
    images = false
    structured_output = false
    budget_field = "max_tokens"
    fallbacks = ["b"]
    summarizer = "b"
    repairs = ["wait", "compact"]
    idle_timeout = "5s"
    [models.b]
    provider = "p"
  )");
  EXPECT_EQ(format_host_port(settings->server.host, settings->server.port), "[::1]:0");
  EXPECT_EQ(std::tuple(settings->server.threads, settings->server.keep_alive), std::tuple(3, 2s));
  EXPECT_EQ(settings->store.path, "/etc/tsugi/state/x.db");

  const Policy& policy = settings->policy;
  EXPECT_EQ(std::tuple(policy.backoff, policy.max_backoff, policy.deadline, policy.max_retry_after),
            std::tuple(10ms, 1500ms, 1h, 3s));
  EXPECT_EQ(
      std::tuple(policy.max_attempts, policy.switch_after, policy.max_output_factor, policy.keep_messages,
                 policy.intentional_cap_threshold, policy.retry_limits[FailureClass::overloaded]),
      std::tuple(4, 2, 5, 9, Tokens{}, 0));
  const ClassifierRule& rule = settings->rules.at(0);
  EXPECT_EQ(std::tuple(rule.pattern, rule.status, rule.kind),
            std::tuple("busy", 400, FailureClass::overloaded));

  const ModelSpec& a = *settings->find_model("a.1");
  const ModelSpec* b = settings->find_model("b");
  EXPECT_EQ(a.provider->endpoint.origin, (Origin{.tls = true, .host = "example.test", .port = 8443}));
  EXPECT_EQ(std::tuple(a.provider->endpoint.path, a.provider->endpoint.query), std::tuple("/a%20b", "v=1"));
  EXPECT_THAT(a.provider->keys, ElementsAre("secret"));
  EXPECT_THAT(a.provider->headers, ElementsAre(Pair("x-team", "blue")));
  EXPECT_EQ(std::tuple(a.id, b->id, a.context_window, a.max_output),
            std::tuple("upstream", "b", Tokens{1000}, Tokens{100}));
  EXPECT_EQ(std::tuple(a.prefill, a.tools, a.images, a.structured_output),
            std::tuple(true, false, false, false));
  EXPECT_EQ(std::tuple(a.max_tokens_field, b->max_tokens_field.has_value()),
            std::tuple(MaxTokensField::max_tokens, false));
  EXPECT_THAT(a.fallbacks, ElementsAre(b));
  EXPECT_EQ(a.summarizer, b);
  EXPECT_EQ(to_string(a.repairs), "wait,compact");
  EXPECT_EQ(std::tuple(a.timeouts.connect, a.timeouts.reply, a.timeouts.first_output, a.timeouts.idle,
                       b->timeouts.idle),
            std::tuple(1s, 2s, 3s, 5s, 4s));

  const TokenPrices& rates = a.price->get_rates(Tokens{500});
  EXPECT_EQ(std::tuple(rates.output, rates.cache_read, rates.cache_write, rates.cache_write_1h),
            std::tuple(from_dollars(0.5), from_dollars(4), from_dollars(5), from_dollars(8)));
  EXPECT_EQ(a.price->get_rates(Tokens{501}).cache_read, from_dollars(2));
}

TEST(Settings, ReadsLimitsKeysAndTheOpening) {
  const auto settings = parse_test_settings(R"(
    server.operator_key_env = "KEY"
    store = { url = "rediss://me:p%40ss@Cache.test/3", max_content_mb = 2 }
    spend = { daily_limit_usd = 0, session_limit_usd = 0.25, extra_reserve_usd = 3, timezone = "Asia/Tokyo" }
    session_opening = { model = "main", calls = 3, disclose = false, require_session = true, reply_timeout = "2s" }
    keys.app = { key_env = "APP", models = ["main"], daily_limit_usd = 5, session_limit_usd = 1 }
  )" + model_toml + "price = { input = 1, output = 1 }\nidle_timeout = '7s'");
  const RedisAddress& redis = *settings->store.redis;
  EXPECT_EQ(
      std::tuple(format_display_url(redis), redis.user, redis.password, settings->store.max_content_bytes),
      std::tuple("rediss://cache.test:6379/3", "me", "p@ss", 2U << 20U));
  const SpendSettings& spend = settings->spend;
  EXPECT_EQ(std::tuple(spend.limit, spend.session_limit, spend.extra_reserve),
            std::tuple(Money{}, from_dollars(0.25), from_dollars(3)));
  EXPECT_EQ(spend.calendar.get_day(WallTime{15h}), Day{std::chrono::days{1}});
  const SessionOpening& opening = *settings->opening;
  EXPECT_EQ(std::tuple(opening.call_count, opening.expose_model_name, opening.require_session),
            std::tuple(3, false, true));
  EXPECT_EQ(std::tuple(opening.model->timeouts.reply, opening.model->timeouts.idle,
                       settings->find_model("main")->timeouts.reply),
            std::tuple(2s, 7s, 9min));
  const ClientKey& key = settings->client_keys.at(0);
  EXPECT_EQ(
      std::tuple(key.secret, settings->operator_key, key.limit, key.session_limit),
      std::tuple(compute_digest({"app-key"}), compute_digest({"secret"}), from_dollars(5), from_dollars(1)));
}

TEST(Settings, AcceptsSafeConfigurations) {
  for (const std::string& text :
       {public_listener, public_listener + "api_key_env = 'KEY'\n[keys.a]\nkey_env = 'APP'",
        "server.listen = '[::1]:1'\n" + provider_toml + "keyless = true",
        model_toml + "[keys.a]\nkey_env = 'APP'\nmodels = []\ndaily_limit_usd = 1"}) {
    EXPECT_EQ(get_errors(text), "") << text;
  }
}

TEST(Settings, TheOpeningExampleNeedsItsKeyOnlyToServe) {
  const char* path = TSUGI_SOURCE_DIR "/examples/session-opening.toml";
  const auto settings = load_settings_without_keys(path, make_environment({}));
  const SessionOpening& opening = *settings->opening;
  EXPECT_EQ(std::tuple(opening.model->id, opening.call_count, opening.expose_model_name),
            std::tuple("gpt-5.6-terra", 2, false));
  EXPECT_THROW(load_settings(path, make_environment({})), SettingsError);
}

TEST(Settings, ReportsErrorLineAndCause) {
  const std::string other_provider = "[providers.q]\ndialect = 'chat'\nbase_url = 'http://q.test'\n";
  const std::vector<std::pair<std::string, std::string>> cases{
      {"\n[server", "settings:2: "},
      {"[sever]", "settings:1: sever: unknown key; did you mean \"server\"?"},
      {"[server]\n\nlistne = 'x'", "settings:3: server.listne: unknown key; did you mean \"listen\"?"},
      {"[server]\nqqq = 1", "expected one of allowed_hosts, keep_alive, listen"},
      {"server = 1", ":1: server: must be a table"},
      {"server.threads = 0", "threads: must be an integer from 1 to 1024"},
      {"server.threads = true", "threads: must be an integer"},
      {"server.listen = '127.0.0.1:65536'", "listen: must be"},
      {"server.listen = '127.0.0.1'", "listen: must be"},
      {"server.listen = 'example.test:80'", "listen: must be"},
      {"store.path = ''", "must name a file"},
      {"recovery.backoff = 1", "backoff: must be a duration"},
      {"recovery.deadline = '0s'", "deadline: must be a duration from 1ms"},
      {"recovery = { backoff = '2s', max_backoff = '1s' }", "must not be less than backoff"},
      {"recovery.budgets.overload = 1", "did you mean \"overloaded\"?"},
      {"[recovery.rules]", "each headed [[recovery.rules]]"},
      {"[[recovery.rules]]\nclass = 'auth'", ":1: recovery.rules.pattern: a rule needs"},
      {"[[recovery.rules]]\nclass = 'auth'\npattern = '('", ":3: recovery.rules.pattern: is not an RE2"},
      {"[[recovery.rules]]\nclass = 'ok'\nstatus = 400", "cannot be classified as ok"},
      {"\n[providers.p]", ":2: providers.p.base_url: is required"},
      {"providers.p.dialect = 'message'", "did you mean \"messages\"?"},
      {"providers.p = { dialect = 'messages', base_url = 'https://a.test/v1/' }", "must not end in /v1"},
      {"providers.p.base_url = 'https://a.test/v1/chat/completions'", "must not include the endpoint path"},
      {provider_toml + "api_key_env = 'UNSET'",
       ":4: providers.p.api_key_env: the environment variable UNSET is unset"},
      {provider_toml + "api_key_env = 'EMPTY'", "EMPTY is unset or empty"},
      {provider_toml + "api_key_env = 'ODD'", "ODD is not printable"},
      {provider_toml + "api_key_env = 'KEY'\nkeyless = true", "cannot be set together"},
      {provider_toml + "ca_file = 'no.pem'", ":4: providers.p.ca_file: /etc/tsugi/no.pem: cannot be read"},
      {provider_toml + "headers.Host = 'x'", "only tsugi may set"},
      {provider_toml + "headers.'a b' = 'x'", "is not a header name"},
      {provider_toml + R"(headers.a = "x\r\ny: z")", "on one line"},
      {provider_toml + "[models.m]\nprovider = 'pp'",
       ":5: models.m.provider: \"pp\" is unknown; did you mean \"p\"?"},
      {provider_toml + "[models.gpt-4.1]\nprovider = 'p'", "needs quotes"},
      {model_toml + "fallbacks = ['mian']",
       ":6: models.main.fallbacks: \"mian\" is unknown; did you mean \"main\"?"},
      {model_toml + "fallbacks = ['main']", "its own fallback"},
      {model_toml + "fallbacks = 'main'", "must be a list of strings"},
      {model_toml + "repairs = ['compcat']", "did you mean \"compact\"?"},
      {model_toml + "price = { input = nan, output = 1 }", "price.input: must be a number"},
      {model_toml + "price = { input = 1 }", ":6: models.main.price.output: is required"},
      {model_toml + "fallbacks = ['b']\n[models.b]\nprovider = 'q'\n" + other_provider,
       "fallbacks: \"b\" would have no key"},
      {model_toml + "summarizer = 'b'\n[models.b]\nprovider = 'q'\n" + other_provider,
       "summarizer: \"b\" would have no key"},
      {"session_opening.model = 'b'\n" + model_toml + "[models.b]\nprovider = 'q'\n" + other_provider,
       ":1: session_opening.model: \"b\" would have no key"},
      {"session_opening.model = 'mian'\n" + model_toml, "did you mean \"main\"?"},
      {"[session_opening]", "session_opening.model: is required"},
      {"spend.daily_limit_usd = -1", "must be a number from 0"},
      {"spend.timezone = 'Mars/Base'", "timezone: must be a zone"},
      {"spend.daily_limit_usd = 0\n" + model_toml,
       ":5: models.main.price: is required, since spend.daily_limit_usd"},
      {model_toml + "[keys.a]\nkey_env = 'APP'\nsession_limit_usd = 1", "since keys.a.session_limit_usd"},
      {"session_opening.model = 'main'\nkeys.a = { key_env = 'APP', models = [], daily_limit_usd = 1 }\n" +
           model_toml,
       "since keys.a.daily_limit_usd"},
      {"[keys.a]", "keys.a.key_env: is required"},
      {"keys.a.key_env = 'EMPTY'", "EMPTY is unset or empty"},
      {"keys.'a b'.key_env = 'APP'", "a key's name must be"},
      {"keys.a.key_env = 'APP'\nkeys.b.key_env = 'APP'", ":2: keys.b.key_env: has the same key as keys.a"},
      {"keys.a.key_env = 'APP'\nserver.operator_key_env = 'APP'", "same key as server.operator_key_env"},
      {model_toml + "[keys.a]\nkey_env = 'APP'\nmodels = ['mian']", "did you mean \"main\"?"},
      {"server.allowed_hosts = ['http://a.test']", "no scheme, port or wildcard"},
      {public_listener + "api_key_env = 'KEY'", ":1: server.listen: is not loopback"},
      {public_listener + "keyless = true", "the keyless server of providers.p"},
      {public_listener + "headers.x-token = 'a'", "the headers of providers.p"},
      {"store.url = 'http://a.test'", "url: must be redis://"},
      {"store.url = 'redis://a.test/x'", "url: must be redis://"},
      {"store.url = 'redis://a.test:70000'", "url: must be redis://"},
      {"store.url = 'redis://me@a.test'", "has a user and no password"},
      {"store = { url = 'redis://:a@a.test', password_env = 'KEY' }", "cannot be set together"},
      {"store.password_env = 'KEY'", "needs store.url"},
  };
  for (const auto& [text, expected] : cases) {
    EXPECT_THAT(get_errors(text), HasSubstr(expected)) << text;
  }
}

TEST(Settings, ListsAllErrorsInLineOrder) {
  EXPECT_THAT(get_errors("[recovery]\nbackof = '1s'\n[server]\nthreads = 0"),
              testing::MatchesRegex("settings:2: [^\n]*\nsettings:4: [^\n]*"));
}

TEST(Settings, OmitsSecretsFromErrors) {
  for (const std::string& text :
       {provider_toml + "api_key_env = 'sk-secret'",
        provider_toml + "api_key_env = 'gsk_secret0123456789abcdefghij'",
        std::string("store.url = 'redis://u:secret@a.test/x'"), std::string("keys.a.key_env = 'sk-secret'"),
        std::string("providers.p.base_url = 'https://u:secret@a.test'")}) {
    EXPECT_THAT(get_errors(text), testing::AllOf(Not(""), Not(HasSubstr("secret"))));
  }
}

TEST(Settings, RejectsInvalidUrls) {
  for (const char* url : {"a.test/v1", "ftp://a.test", "http://", "http://a.test:0", "http://a.test:70000",
                          "http://a.test/#x", "http://a b", "http://a%0d%0ab"}) {
    EXPECT_FALSE(parse_base_url(url)) << url;
  }
}

TEST(Settings, ReadsWindowsText) {
  EXPECT_EQ(parse_test_settings("\xEF\xBB\xBF[server]\r\n\r\nlisten = 'localhost:9'\r\n")->server.port, 9);
}

TEST(Settings, NoProxyMatchesCidrRanges) {
  const auto uses_proxy = [](const std::string& host, const std::string& no_proxy) {
    const auto settings =
        parse_settings("[providers.p]\ndialect = 'chat'\nbase_url = 'https://" + host + "/v1'", "/",
                       make_environment({{"HTTPS_PROXY", "localhost:1"}, {"NO_PROXY", no_proxy}}));
    return settings->providers.front().endpoint.origin.proxy.has_value();
  };
  for (const char* network : {"127.0.0.1", "127.0.0.9/9", "1.2.3.4/0"}) {
    EXPECT_FALSE(uses_proxy("127.0.0.1", network)) << network;
  }
  for (const char* network : {"::1", "::/127", "2001:db8::/0"}) {
    EXPECT_FALSE(uses_proxy("[::1]", network)) << network;
  }
  EXPECT_TRUE(uses_proxy("127.0.0.1", "127.128.0.0/9,127.0.0.1/33,0.0.0.0/4294967296,0.0.0.0/,::/0,0.0.1"));
  EXPECT_TRUE(uses_proxy("[::1]", "::2/127,::1/129,0.0.0.0/0"));
}

TEST(Settings, DefaultsMapEachDialectToItsVendor) {
  const auto settings =
      make_default_settings(make_environment({{"OPENAI_BASE_URL", "http://elsewhere.test"}}));
  const ModelSpec chat = *settings->make_unlisted_model("m", Dialect::chat);
  const ModelSpec messages = *settings->make_unlisted_model("m", Dialect::messages);
  EXPECT_EQ(format_host_port(settings->server.host, settings->server.port), "127.0.0.1:8787");
  EXPECT_EQ(format_display_url(chat.provider->endpoint), "https://api.openai.com/v1");
  EXPECT_EQ(format_display_url(messages.provider->endpoint), "https://api.anthropic.com");
  EXPECT_EQ(chat.max_tokens_field, MaxTokensField::max_completion_tokens);
  EXPECT_TRUE(chat.provider->uses_caller_key() && messages.provider->uses_caller_key());
}

TEST(Settings, AllowsUnlistedNamesOnlyWithoutModels) {
  const auto passthrough = parse_test_settings("recovery.idle_timeout = '7s'\n" + provider_toml);
  EXPECT_EQ(passthrough->make_unlisted_model("any", Dialect::chat)->timeouts.idle, 7s);
  EXPECT_FALSE(passthrough->make_unlisted_model("any", Dialect::messages));
  EXPECT_FALSE(parse_test_settings(model_toml)->make_unlisted_model("any", Dialect::chat));
}

TEST(Settings, StoreIsInTheStateDirectory) {
  const auto get_store_path = [](const char* state) {
    return make_default_settings(make_environment({{"HOME", "/h"}, {"XDG_STATE_HOME", state}}))->store.path;
  };
  EXPECT_EQ(get_store_path("/s"), "/s/tsugi/tsugi.db");
  EXPECT_EQ(get_store_path("relative"), "/h/.local/state/tsugi/tsugi.db");
  EXPECT_TRUE(make_default_settings(make_environment({}))->store.path.is_absolute());
  EXPECT_EQ(parse_test_settings("store.path = '~/x.db'")->store.path, "/home/u/x.db");
}

TEST(Settings, LoadsTheExampleButNotADirectory) {
  EXPECT_EQ(load_settings(TSUGI_SOURCE_DIR "/examples/tsugi.toml", make_environment({}))->models.size(), 3);
  EXPECT_THROW(load_settings(TSUGI_SOURCE_DIR "/examples", make_environment({})), SettingsError);
}

}  // namespace
}  // namespace tsugi::config
