#include "recovery/spend/cost_bound.hpp"

#include <algorithm>

#include "dialect/pricing_mode.hpp"

namespace tsugi::recovery {
namespace {

/// For a model with no known output limit.
constexpr Tokens assumed_max_output{32'768};
constexpr std::int64_t max_choices = 128;
/// Reserving a full context window per call would admit only a few coding agents under a typical limit.
constexpr Tokens hosted_tool_input_margin{200'000};

std::optional<Tokens> get_output_cap(const ModelSpec& model) {
  return model.max_output ? model.max_output : model.context_window;
}

Money get_token_cost(Money rate, Tokens tokens) {
  return compute_cost({.rates = {.output = rate}}, {.output = tokens});
}

/// The bound for `input_tokens` of input at `model`, times `factor`, with no margin.
CostBound compute_base_bound(const CostBoundParameters& parameters, const ModelSpec& model,
                             Tokens input_tokens, double factor) {
  const TokenPrices& rates = model.price->get_rates(input_tokens);
  const CacheWrite cache_write = parameters.input.cache_write;
  const bool has_audio = parameters.request.get_part_counts().audio_clips > 0 || parameters.input.has_file;
  const Money input_rate =
      std::max({rates.input, scale_money(rates.input, has_audio ? model.price_factors.audio_input : 1),
                cache_write >= CacheWrite::short_ttl ? rates.cache_write : Money{},
                cache_write >= CacheWrite::long_ttl ? rates.cache_write_1h : Money{}});
  const std::optional<Tokens> cap = get_output_cap(model);
  CostBound bound{.fixed = get_token_cost(scale_money(input_rate, factor), input_tokens),
                  .output_rate = scale_money(
                      rates.output, factor * static_cast<double>(get_choice_count(parameters.request))),
                  .max_output = min_optional(parameters.max_tokens, cap).value_or(assumed_max_output),
                  .uncapped_reserve = parameters.max_tokens || cap ? Money{} : parameters.extra_reserve};
  if (!model.max_tokens_caps_reasoning) {
    bound.fixed += get_token_cost(bound.output_rate, cap.value_or(assumed_max_output)) +
                   (cap ? Money{} : parameters.extra_reserve);
  }
  return bound;
}

Tokens get_max_input(const InputBound& input, const ModelSpec& model) {
  return input.has_file && model.context_window ? *model.context_window
                                                : *min_optional(input.tokens, model.context_window);
}

Money get_search_fees(const dialect::Request& request, const ModelSpec& model) {
  ToolUsage usage;
  for (const json::Value tool : request.get_shallow_root()["tools"]) {
    if (tool["type"].get_escaped().bytes.starts_with("web_search")) {
      usage.web_searches +=
          tool["max_uses"]
              .get_tokens()
              .value_or(request.get_shallow_root()["max_tool_calls"].get_tokens().value_or(Tokens{}))
              .count();
    }
  }
  return compute_tool_cost(model.tool_fees, usage);
}

/// A provider bills a declined attempt as well as the successful one, so the bounds are summed.
void add_model(const CostBoundParameters& parameters, const ResolvedAdditionalModel& additional,
               double account_factor, CostBound& bound) {
  const auto& [entry, model] = additional;
  const PricingMode mode =
      entry.mode.merge_defaults(get_requested_mode(parameters.request, parameters.model));
  // Its input includes the requested model's output.
  InputBound input = parameters.input;
  input.tokens += bound.max_output;
  const CostBound model_bound = compute_base_bound(parameters, model, get_max_input(input, model),
                                                   model.price_factors.get_factor(mode) * account_factor);
  if (entry.is_advisor || entry.max_output) {
    const Tokens max_output =
        min_optional(entry.max_output, get_output_cap(model)).value_or(assumed_max_output);
    bound.fixed += scale_money(model_bound.get_cost(max_output), static_cast<double>(entry.max_calls));
  } else {
    bound.fixed += model_bound.fixed;
    bound.output_rate += model_bound.output_rate;
    bound.max_output = std::max(bound.max_output, model_bound.max_output);
  }
}

void set_margins(const CostBoundParameters& parameters, double factor, bool is_account_unknown,
                 CostBound& bound) {
  const ModelSpec& model = parameters.model;
  const Tokens input = get_max_input(parameters.input, model);
  Tokens max_input = parameters.input.has_hidden_input ? model.context_window.value_or(input) : input;
  if (parameters.request.get_features().hosted_tools) {
    max_input = *min_optional(max_input + hosted_tool_input_margin, model.context_window);
  }
  if (max_input == input && !is_account_unknown && model.max_tokens_caps_reasoning) {
    return;
  }
  const double account_surcharge = model.price_factors.*dialect::get_codec(model).account_surcharge;
  CostBound worst_case =
      compute_base_bound(parameters, model, max_input, factor * (is_account_unknown ? account_surcharge : 1));
  if (!model.max_tokens_caps_reasoning && model.context_window) {
    worst_case.fixed += get_token_cost(worst_case.output_rate,
                                       std::max(*model.context_window - *get_output_cap(model), Tokens{}));
  }
  const CostBound expected = compute_base_bound(parameters, model, input, factor);
  bound.fixed_margin = std::max(worst_case.fixed - expected.fixed, Money{});
  bound.output_rate_margin = std::max(worst_case.output_rate - expected.output_rate, Money{});
}

Allocation allocate_without_margin(const CostBound& bound, std::optional<Tokens> min_output,
                                   Money available) {
  if (!min_output || bound.get_cost() <= available) {
    return {.amount = bound.get_cost()};
  }
  const __int128_t affordable_tokens = __int128_t{(available - bound.fixed).count()} * 1'000'000 /
                                       std::max<std::int64_t>(bound.output_rate.count(), 1);
  const Tokens max_tokens{static_cast<std::int64_t>(std::clamp<__int128_t>(
      affordable_tokens, min_output->count(), std::max(bound.max_output, *min_output).count()))};
  return {.amount = bound.get_cost(max_tokens), .lowered_max_tokens = max_tokens};
}

}  // namespace

Money CostBound::get_cost(std::optional<Tokens> lowered_max_tokens) const {
  return fixed + get_token_cost(output_rate, lowered_max_tokens.value_or(max_output)) +
         (lowered_max_tokens ? Money{} : uncapped_reserve);
}

PricingMode get_requested_mode(const dialect::Request& request, const ModelSpec& model) {
  const dialect::DialectCodec& codec = request.get_codec();
  return model.provider->dialect == codec.dialect
             ? dialect::read_pricing_mode(request.get_shallow_root(), codec.prices_by_service_tier)
             : PricingMode{};
}

std::int64_t get_choice_count(const dialect::Request& request) {
  const json::Value count = request.get_shallow_root()["n"];
  // Some servers accept the number as a string.
  return count ? std::clamp<std::int64_t>(count.get_tokens().value_or(Tokens{max_choices}).count(), 1,
                                          max_choices)
               : 1;
}

CostBound compute_cost_bound(const CostBoundParameters& parameters) {
  const ModelSpec& model = parameters.model;
  const PricingMode mode = get_requested_mode(parameters.request, model);
  const bool uses_account_default = !overrides_account_default(mode);
  const double account_factor = uses_account_default ? parameters.account_factor.value_or(1) : 1;
  // A call that requests a cheaper tier may be served at the standard one.
  const double factor = std::max(model.price_factors.get_factor(mode), 1.0) * account_factor;
  const InputBound& input = parameters.input;
  const bool hosted_tools = parameters.request.get_features().hosted_tools;

  CostBound bound = compute_base_bound(parameters, model, get_max_input(input, model), factor);
  if (hosted_tools || input.has_hidden_input || (input.has_file && !model.context_window)) {
    bound.fixed +=
        parameters.extra_reserve + (hosted_tools ? get_search_fees(parameters.request, model) : Money{});
  }
  for (const ResolvedAdditionalModel& additional : parameters.additional_models) {
    add_model(parameters, additional, account_factor, bound);
  }
  set_margins(parameters, factor,
              uses_account_default && !parameters.account_factor && model.provider->account_surcharges,
              bound);
  return bound;
}

Allocation compute_allocation(const CostBound& bound, std::optional<Tokens> min_output,
                              SpendCapacity capacity) {
  // For an uncapped call, any max output tokens value is a tighter bound.
  if (min_output >= bound.max_output && bound.uncapped_reserve == Money{}) {
    min_output.reset();
  }
  CostBound with_margin = bound;
  with_margin.fixed += bound.fixed_margin;
  with_margin.output_rate += bound.output_rate_margin;
  if (with_margin.get_cost(min_output) <= capacity.unspent) {
    return allocate_without_margin(with_margin, min_output, capacity.available);
  }
  // Reserve as much of the margin as is available.
  Allocation allocation = allocate_without_margin(bound, min_output, capacity.available);
  allocation.amount =
      std::clamp(capacity.available, allocation.amount, with_margin.get_cost(allocation.lowered_max_tokens));
  return allocation;
}

}  // namespace tsugi::recovery
