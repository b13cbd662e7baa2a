#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/billing.hpp"
#include "core/endpoint.hpp"
#include "core/enum_names.hpp"
#include "core/repair.hpp"
#include "core/usage.hpp"

namespace tsugi {

enum class Dialect : std::uint8_t { chat, messages, responses };

constexpr auto get_names(Dialect /*tag*/) {
  return make_names("chat", "messages", "responses");
}

/// Chat has two fields for max output tokens, and many models accept only one.
enum class MaxTokensField : std::uint8_t { max_tokens, max_completion_tokens };

constexpr auto get_names(MaxTokensField /*tag*/) {
  return make_names("max_tokens", "max_completion_tokens");
}

enum class Effort : std::uint8_t { none, minimal, low, medium, high, xhigh, max };

constexpr auto get_names(Effort /*tag*/) {
  return make_names("none", "minimal", "low", "medium", "high", "xhigh", "max");
}

/// The request parameter that controls a model's reasoning.
enum class Reasoning : std::uint8_t {
  /// The caller's parameters are unchanged.
  unknown,
  none,
  /// By a level, in Chat and Responses.
  effort,
  /// By `budget_tokens`, in Messages.
  budget,
  /// By adaptive thinking and a level, in Messages.
  adaptive,
};

constexpr auto get_names(Reasoning /*tag*/) {
  return make_names("unknown", "none", "effort", "budget", "adaptive");
}

struct Timeouts {
  Duration connect = std::chrono::seconds{10};
  /// For a non-streaming reply.
  Duration reply = std::chrono::minutes{9};
  /// For streams.
  Duration first_output = std::chrono::minutes{5};
  Duration idle = std::chrono::minutes{5};
};

/// The API key header. `authorization` has the prefix "Bearer".
enum class KeyHeader : std::uint8_t { authorization, x_api_key, api_key };

constexpr auto get_names(KeyHeader /*tag*/) {
  return make_names("authorization", "x-api-key", "api-key");
}

/// A provider in one dialect. A multi-dialect provider has one spec per dialect, all with the same `name`.
struct ProviderSpec {
  std::string name;
  /// Empty if the settings describe the provider in full.
  std::string preset;
  Dialect dialect = Dialect::chat;
  Endpoint endpoint;
  /// The operator's API keys. If empty, the caller's key is forwarded, unless `keyless` is set.
  std::vector<std::string> keys;
  /// If set, returns the current value of the single entry of `keys`. Thread-safe.
  std::function<std::string()> get_current_key;
  /// Absent: the dialect's default.
  std::optional<KeyHeader> key_header;
  /// No API key is required or sent.
  bool keyless = false;
  /// A retry with the same idempotency key does not run the request again.
  bool idempotent = false;
  /// Continues a trailing assistant message only with explicit request flags, as vLLM does.
  bool prefill_flags = false;
  /// Accepts Chat's `stream_options`.
  bool supports_stream_options = true;
  /// Requires a thought signature on tool calls, as Gemini does.
  bool requires_call_signatures = false;
  /// Accepts only call ids of nine alphanumeric characters, as Mistral does.
  bool short_call_ids = false;
  /// Expects the model in the path instead of the body, as Vertex does for Messages.
  bool model_in_path = false;
  /// An account can be set to a service tier or region that costs more, with no field in the request.
  bool account_surcharges = false;
  /// Added to every call; names in lower case.
  std::vector<std::pair<std::string, std::string>> headers;

  bool uses_caller_key() const { return keys.empty() && !keyless; }
};

/// A model's place in a pool.
struct Deployment {
  /// `PROVIDER/ID`, unique within the pool. Empty for a model with a single provider.
  std::string name;
  int weight = 1;
  /// Used only if every deployment with a lower value is unavailable.
  int priority = 1;
};

/// A request keeps one bit for each.
inline constexpr std::size_t max_deployments = 64;

/// The pointers refer into the `Settings` that own this model.
struct ModelSpec {
  /// The name that clients request.
  std::string name;
  /// The provider's model id.
  std::string id;
  const ProviderSpec* provider = nullptr;
  std::optional<Tokens> context_window;
  std::optional<Tokens> max_output;
  std::optional<Price> price;
  PriceFactors price_factors;
  ToolFees tool_fees;
  /// Max input tokens per image. Absent: unknown, and a linked image may be any file.
  std::optional<Tokens> max_image_tokens;
  /// False if reasoning tokens do not count toward max output tokens.
  bool max_tokens_caps_reasoning = true;
  /// For a model named `PROVIDER/ID`: the listed model with that provider and id, whose rate limits apply.
  std::string listed_name;
  /// Accepts a trailing assistant message.
  bool prefill = false;
  /// A stream emits no output until the answer is complete.
  bool buffered = false;
  bool tools = true;
  bool images = true;
  bool documents = true;
  bool structured_output = true;
  /// Supports a forced tool call.
  bool forced_tools = true;
  /// Accepts tools and reasoning together on Chat.
  bool chat_tools_with_reasoning = true;
  /// Accepts `temperature`, `top_p` and `top_k`.
  bool sampling = true;
  Reasoning reasoning = Reasoning::unknown;
  /// The supported levels; empty if unknown.
  std::vector<Effort> efforts;
  /// Used for fallback and gateway-generated requests. Absent: the caller's field is unchanged.
  std::optional<MaxTokensField> max_tokens_field;
  std::vector<const ModelSpec*> fallbacks;
  /// Null: the model itself.
  const ModelSpec* summarizer = nullptr;
  RepairSet repairs = RepairSet::get_all();
  Timeouts timeouts;

  Deployment deployment;
  /// For a pool: the same model at each of its deployments, with this `name`, `fallbacks` and `summarizer`.
  /// The pool's other fields are those of the first.
  std::vector<ModelSpec> deployments;

  /// The specs that calls are sent to: `deployments`, or else this one.
  std::span<const ModelSpec> get_deployments() const {
    return deployments.empty() ? std::span{this, 1} : std::span{deployments};
  }
};

/// "main", or "main (azure-east/terra)" for a deployment of a pool.
inline std::string format_target_name(const ModelSpec& model) {
  return model.deployment.name.empty() ? model.name : model.name + " (" + model.deployment.name + ")";
}

}  // namespace tsugi
