#pragma once

#include <span>

#include "dialect/additional_models.hpp"
#include "recovery/spend/input_bound.hpp"

namespace tsugi::recovery {

/// An additional model of a request, with its settings.
struct ResolvedAdditionalModel {
  dialect::AdditionalModel entry;
  ModelSpec model;
};

/// The maximum cost of one call, as a function of its max output tokens.
struct CostBound {
  /// The cost that is independent of max output tokens.
  Money fixed;
  /// Per million output tokens.
  Money output_rate;
  /// The requested max output tokens, or the model's limit.
  Tokens max_output;
  /// Added if neither of those is known.
  Money uncapped_reserve;
  /// Added to `fixed` and `output_rate` for possible but unlikely costs, such as large hosted tool results. A
  /// margin is reserved unless a limit can never cover it.
  Money fixed_margin;
  Money output_rate_margin;

  /// Excludes the margin. `lowered_max_tokens` is absent if the call's value is unchanged.
  Money get_cost(std::optional<Tokens> lowered_max_tokens = std::nullopt) const;
};

struct CostBoundParameters {
  const dialect::Request& request;
  /// It must have a price, and so must each additional model.
  const ModelSpec& model;
  InputBound input;
  std::optional<Tokens> max_tokens;
  std::span<const ResolvedAdditionalModel> additional_models;
  /// The factor on list prices observed in the account's earlier calls. Absent if there are none.
  std::optional<double> account_factor;
  /// Added if some of the cost has no bound.
  Money extra_reserve;
};

CostBound compute_cost_bound(const CostBoundParameters& parameters);

/// The tier, speed and region that `request` specifies for `model`. Empty for a translated request.
PricingMode get_requested_mode(const dialect::Request& request, const ModelSpec& model);

/// Whether `mode` overrides the tier or region that the account is set to.
inline bool overrides_account_default(const PricingMode& mode) {
  return mode.tier || mode.us_inference;
}

/// The number of choices (`n`) in `request`.
std::int64_t get_choice_count(const dialect::Request& request);

/// What to reserve for a call.
struct Allocation {
  Money amount;
  /// Absent if the call's max output tokens are unchanged.
  std::optional<Tokens> lowered_max_tokens;

  bool operator==(const Allocation&) const = default;
};

/// The remaining amount of the most restrictive spend limit.
struct SpendCapacity {
  /// If every open reservation settled at zero.
  Money unspent;
  /// For a reservation that is made now.
  Money available;
};

/// Returns the largest allocation within `capacity.available`, or else the smallest that could be admitted
/// later. `min_output` is absent if max output tokens must not be lowered.
Allocation compute_allocation(const CostBound& bound, std::optional<Tokens> min_output,
                              SpendCapacity capacity);

}  // namespace tsugi::recovery
