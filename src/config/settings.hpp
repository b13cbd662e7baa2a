#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/calendar.hpp"
#include "config/model_definition.hpp"
#include "core/admission_config.hpp"
#include "core/digest.hpp"
#include "core/failure.hpp"
#include "core/model.hpp"
#include "core/policy.hpp"

namespace tsugi::config {

using ModelMap = std::map<std::string, ModelSpec, std::less<>>;

/// One value per client dialect.
template <class Value>
class ByClientDialect {
 public:
  Value& operator[](Dialect client) { return values_[static_cast<std::size_t>(client)]; }
  const Value& operator[](Dialect client) const { return values_[static_cast<std::size_t>(client)]; }

 private:
  std::array<Value, enum_count<Dialect>> values_;
};

/// Resource limits of the listener.
struct ListenerLimits {
  int max_connections = 20'000;
  std::size_t max_buffered_bytes = std::size_t{1} << 30;
  Duration receive_timeout = std::chrono::seconds{30};
  Duration send_timeout = std::chrono::seconds{60};

  bool operator==(const ListenerLimits&) const = default;
};

enum class LogFormat : std::uint8_t { text, json };

constexpr auto get_names(LogFormat /*tag*/) {
  return make_names("text", "json");
}

struct ServerSettings {
  std::string host = "127.0.0.1";
  std::uint16_t port = 8787;
  bool on_loopback = true;
  /// Additional lower-case names accepted in the `Host` header on loopback.
  std::vector<std::string> allowed_hosts;
  int threads = 1;
  /// How long a stream may be idle before the headers, and then keep-alives, are sent to the client.
  Duration keep_alive = std::chrono::seconds{15};
  Duration shutdown_grace = std::chrono::minutes{10};
  /// Both are empty for plain HTTP.
  std::filesystem::path tls_cert;
  std::filesystem::path tls_key;
  ListenerLimits limits;
  LogFormat log_format = LogFormat::text;
};

struct StoreSettings {
  std::filesystem::path path;
  /// Stores the state that nodes share. Absent: the file at `path` stores it.
  std::optional<RedisAddress> redis;
  /// The size limit of stored replies and summaries in the embedded store.
  std::size_t max_content_bytes = std::size_t{1} << 30;
  /// Applies to ledger rows. Absent: unlimited.
  std::optional<std::chrono::days> retention;
};

struct SpendSettings {
  /// Both limits are per day.
  std::optional<Money> limit;
  std::optional<Money> session_limit;
  /// Additional reservation for a request whose cost is unbounded.
  Money extra_reserve = from_dollars(1);
  Calendar calendar;
};

struct SessionOpening {
  const ModelSpec* model = nullptr;
  /// `model`, adapted to each client dialect.
  ByClientDialect<ModelSpec> model_by_dialect;
  int call_count = 2;
  bool expose_model_name = true;
  /// Rejects model calls that have no session.
  bool require_session = false;
};

struct ClientKey {
  std::string name;
  Digest secret;
  /// Names and patterns. Absent: every model.
  std::optional<std::vector<std::string>> models;
  /// Both limits are per day. `session_limit` overrides the one in `SpendSettings`.
  std::optional<Money> limit;
  std::optional<Money> session_limit;
  RateLimitConfig limits;

  bool allows(const ModelSpec& model) const;
};

/// Whether `entry` of a client key's `models` allows `model`. A name of the form `PROVIDER/ID` matches only
/// an entry that starts with the literal `PROVIDER/`, so that no wildcard selects a provider.
bool matches_key_entry(std::string_view entry, const ModelSpec& model);

/// False if `id` is empty or could alter the URL path into which it is inserted.
bool is_valid_model_id(const ProviderSpec& provider, std::string_view id);

/// Validated, resolved and immutable. A request keeps the snapshot that it started with.
struct Settings {
  Settings() = default;
  // Models point at providers and at each other.
  Settings(const Settings&) = delete;
  Settings& operator=(const Settings&) = delete;

  /// False if the file has no `[models]` table, so that a name's provider is inferred.
  bool has_models() const { return !models.empty() || !model_patterns.empty(); }
  /// Returns the listed models, then the prototypes of the patterns.
  std::vector<const ModelSpec*> list_model_tables() const;
  /// The listed model called `name`, in its provider's first dialect, or null.
  const ModelSpec* find_model(std::string_view name) const;
  /// Returns the configured model `name`, with its fallbacks and summarizer, adapted to `client`; or null.
  const ModelSpec* find_client_model(std::string_view name, Dialect client) const;
  /// Returns a model for an unlisted `name`, if these settings allow such names.
  std::optional<ModelSpec> make_unlisted_model(std::string_view name, Dialect client) const;
  /// Parses `name` as `provider/id`.
  std::optional<ModelSpec> parse_qualified_model(std::string_view name) const;
  /// Parses `name` as `provider/id`, or else matches it against `model_patterns`.
  std::optional<ModelSpec> make_implied_model(std::string_view name) const;
  /// Returns the listed model, deployment or pattern match at `provider` with `id` or another snapshot of
  /// `id`. Its `listed_name` is set.
  std::optional<ModelSpec> find_listed_model(const ProviderSpec& provider, std::string_view id) const;
  /// Returns the model `provider/id`, with the price, token limits and rate limits of the listed model, if
  /// any.
  ModelSpec make_provider_model(const ProviderSpec& provider, std::string_view id) const;
  /// Returns a model with default settings for `provider` and `id`.
  ModelSpec make_default_model(std::string_view name, std::string_view id,
                               const ProviderSpec* provider) const;
  ModelSpec make_default_model(std::string_view name, const ProviderSpec* provider) const {
    return make_default_model(name, name, provider);
  }
  /// Returns `model`, with its deployments, fallbacks and summarizer, in the provider dialects that serve
  /// `client`.
  ModelSpec adapt_to_client(ModelSpec model, Dialect client) const;

  /// Returns the provider in its first dialect, or null.
  const ProviderSpec* find_provider(std::string_view name) const;
  /// Returns the provider that `name` has before its first slash, or null.
  const ProviderSpec* find_qualifying_provider(std::string_view name) const;
  /// Returns `provider` in the dialect `client` if it supports that, otherwise in its first dialect.
  const ProviderSpec& get_provider_variant(const ProviderSpec& provider, Dialect client) const;

  ServerSettings server;
  StoreSettings store;
  SpendSettings spend;
  std::optional<SessionOpening> opening;
  /// The target of `opening->model`: a copy of the listed model, with the opening's timeouts.
  ModelSpec opening_model;
  std::vector<ClientKey> client_keys;
  /// For the operator's endpoints.
  std::optional<Digest> operator_key;
  Policy policy;
  HealthConfig health;
  QueueConfig queue;
  /// By model name or pattern, for the models that have limits.
  std::map<std::string, RateLimitConfig, std::less<>> model_limits;
  Timeouts timeouts;
  std::vector<ClassifierRule> rules;
  std::deque<ProviderSpec> providers;
  /// By provider name, one spec per supported dialect.
  std::map<std::string, std::vector<const ProviderSpec*>, std::less<>> provider_variants;
  ModelMap models;
  /// In order of precedence: most literal characters first, then file order.
  std::vector<ModelPattern> model_patterns;
  /// Models that the file references, as `provider/id` or as a pattern's match, but does not list.
  ModelMap implied_models;
  ByClientDialect<ModelMap> client_views;
  /// Each pool as a Chat client's fallback or summarizer, for which each deployment selects its own dialect.
  ModelMap auxiliary_chat_pools;
};

}  // namespace tsugi::config
