#pragma once

#include <functional>

#include "core/model.hpp"
#include "dialect/reply.hpp"
#include "dialect/request.hpp"

namespace tsugi::recovery {

/// The inputs to the cost of one upstream call that the provider accepted.
struct BilledCall {
  const dialect::Request& request;
  const ModelSpec& model;
  const dialect::Reply& reply;
  /// The max output tokens that were sent.
  std::optional<Tokens> max_tokens;
  /// False for a call whose reply has no stop reason, such as an embedding.
  bool is_generation = true;
  /// Called only if the provider returned no usable input count.
  std::function<Tokens()> estimate_input;
  /// How long the model may have been generating tokens that never arrived.
  Duration unobserved_time{};
  /// Bytes of a response body that could not be read as a reply.
  std::size_t unread_size = 0;
  /// Resolves a model id in the reply to a model of the same provider.
  std::function<ModelSpec(std::string_view)> resolve_model;
};

struct Charge {
  Usage usage;
  /// Output tokens that were reported or received.
  Tokens observed_output;
  bool is_estimated = false;
  /// The reported usage or cost exceeded the plausible maximum.
  bool is_clamped = false;
  /// The provider may still be generating, and the final usage will never reach the gateway.
  bool is_open_ended = false;
  /// Absent if the model has no price and the reply states no cost.
  std::optional<Money> cost;
  /// `cost` divided by the cost predicted from the request's options. Absent if it cannot be derived.
  std::optional<double> account_factor;
};

Charge compute_charge(const BilledCall& call);

}  // namespace tsugi::recovery
