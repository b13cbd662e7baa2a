#include "recovery/spend/charge.hpp"

#include <algorithm>

#include "recovery/spend/cost_bound.hpp"
#include "recovery/token_estimate.hpp"

namespace tsugi::recovery {
namespace {

constexpr std::int64_t unobserved_tokens_per_second = 100;
constexpr std::int64_t unread_bytes_per_token = 4;
/// More than any model reads or writes in one pass.
constexpr Tokens max_plausible_tokens{2'000'000};
/// Maximum model invocations for one request with hosted tools.
constexpr std::int64_t max_passes = 64;
constexpr std::int64_t max_tool_calls = 1'000;
/// A stated cost is accepted up to these fees plus this rate per million tokens, which exceeds every price.
constexpr Money max_stated_fees{10'000'000'000};
constexpr Money max_stated_rate{1'000'000'000'000};
/// Prevents a fixed fee on a small call from being read as a price factor.
constexpr double max_account_factor = 4;

Tokens get_max_output(const BilledCall& call) {
  const ModelSpec& model = call.model;
  const std::optional<Tokens> max_tokens = model.max_tokens_caps_reasoning ? call.max_tokens : std::nullopt;
  return min_optional(max_tokens, model.max_output ? model.max_output : model.context_window)
             .value_or(max_plausible_tokens) *
         get_choice_count(call.request);
}

/// Replaces each implausible count in `usage`. Returns true if any changed.
bool clamp_usage(const BilledCall& call, Usage& usage) {
  const ModelSpec& model = call.model;
  const std::int64_t pass_count =
      call.request.get_features().hosted_tools || !call.reply.billing.iterations.empty() ? max_passes : 1;
  const Usage reported = usage;

  // A plan or a beta header can enlarge the context window, so a count must also exceed the request's bound.
  const Tokens plausible_input = compute_quick_input_bound(call.request, model).tokens;
  if (usage.get_total_input() >
      std::max(model.context_window.value_or(max_plausible_tokens), plausible_input) * pass_count) {
    const dialect::PartCounts& parts = call.request.get_part_counts();
    const bool may_fill_context =
        parts.files + parts.images > 0 || call.request.get_features().hidden_input || pass_count > 1;
    usage = {.input = may_fill_context ? model.context_window.value_or(plausible_input)
                                       : *min_optional(model.context_window, plausible_input),
             .output = usage.output,
             .reasoning = usage.reasoning};
  }
  // Some providers let reasoning exceed the output cap.
  const bool may_exceed_cap =
      !model.max_tokens_caps_reasoning || usage.reasoning > Tokens{} || !model.max_output;
  const Tokens cap = may_exceed_cap ? model.context_window.value_or(max_plausible_tokens) : *model.max_output;
  const Tokens plausible_output = std::max({cap, call.max_tokens.value_or(Tokens{}),
                                            Tokens{static_cast<std::int64_t>(call.reply.get_output_size())}});
  if (usage.output > plausible_output * get_choice_count(call.request) * pass_count) {
    usage.output = model.max_output || model.context_window || call.max_tokens ? get_max_output(call)
                                                                               : estimate_tokens(call.reply);
  }
  usage.reasoning = std::min(usage.reasoning, usage.output);
  return usage.get_total_input() != reported.get_total_input() || usage.output != reported.output;
}

void determine_usage(const BilledCall& call, Charge& charge) {
  const dialect::Reply& reply = call.reply;
  const bool is_counted = reply.usage && reply.usage->get_total_input() > Tokens{};
  charge.usage = is_counted ? *reply.usage : Usage{.input = call.estimate_input()};
  charge.is_clamped = is_counted && clamp_usage(call, charge.usage);
  // A Messages stream starts with an output count of 1, which remains if no final count arrives.
  const bool lacks_final_count = charge.usage.output <= Tokens{1} && estimate_tokens(reply) > Tokens{16};
  charge.observed_output = charge.usage.output;
  if (is_counted && (!call.is_generation || (reply.stop && !lacks_final_count))) {
    return;
  }
  charge.is_estimated = true;
  charge.is_open_ended =
      call.request.get_features().background && (!reply.stop || reply.stop == dialect::StopReason::paused);
  if (!call.is_generation) {
    return;
  }
  charge.observed_output = std::max(charge.usage.output, estimate_tokens(reply));
  const Tokens max_output = get_max_output(call);
  const Tokens unobserved{std::max(call.unobserved_time.count() * unobserved_tokens_per_second / 1'000,
                                   static_cast<std::int64_t>(call.unread_size) / unread_bytes_per_token)};
  const bool has_cap = max_output < max_plausible_tokens;
  const Tokens generated = charge.is_open_ended && has_cap
                               ? max_output
                               : std::min(charge.observed_output + unobserved, max_output);
  charge.usage.output = std::max(charge.observed_output, generated);
}

Money compute_token_cost(const ModelSpec& model, const Usage& usage, const PricingMode& mode) {
  return scale_money(compute_cost(*model.price, usage), model.price_factors.get_factor(mode));
}

/// Prices `usage` at `model_id`, or at the requested model if that has no price.
Money compute_cost_at_model(const BilledCall& call, std::string_view model_id, const Usage& usage,
                            const PricingMode& mode) {
  if (!model_id.empty() && model_id != call.model.id) {
    if (const ModelSpec resolved = call.resolve_model(model_id); resolved.price) {
      return compute_token_cost(resolved, usage, mode);
    }
  }
  return compute_token_cost(call.model, usage, mode);
}

Money compute_total_token_cost(const BilledCall& call, const Charge& charge, const PricingMode& mode,
                               bool has_additional_models) {
  const BillingDetails& billing = call.reply.billing;
  Money total;
  if (billing.iterations.empty() || charge.is_clamped || charge.is_estimated) {
    total = compute_cost_at_model(call, has_additional_models ? call.reply.model : "", charge.usage, mode);
  } else {
    for (const Iteration& iteration : billing.iterations) {
      total += compute_cost_at_model(call, iteration.model_id, iteration.usage, mode);
    }
  }
  const Money audio_rate = call.model.price->get_rates(charge.usage.get_total_input()).input;
  const Money audio_as_text =
      compute_cost({.rates = {.input = audio_rate}},
                   {.input = std::min(billing.audio_input, charge.usage.get_total_input())});
  const PriceFactors& factors = call.model.price_factors;
  return total + scale_money(audio_as_text, (factors.audio_input - 1) * factors.get_factor(mode));
}

Money compute_tool_fees(const BilledCall& call, Charge& charge) {
  const TokenPrices& rates = call.model.price->rates;
  if (rates.input == Money{} && rates.output == Money{}) {
    return {};
  }
  ToolUsage tools = call.reply.billing.tools;
  if (tools.web_searches > max_tool_calls ||
      std::max(tools.image_input, tools.image_output) > max_plausible_tokens) {
    charge.is_clamped = true;
    tools.web_searches = std::min(tools.web_searches, max_passes);
    tools.image_input = std::min(tools.image_input, Tokens{32'768});
    tools.image_output = std::min(tools.image_output, Tokens{32'768});
  }
  return compute_tool_cost(call.model.tool_fees, tools);
}

}  // namespace

Charge compute_charge(const BilledCall& call) {
  Charge charge;
  determine_usage(call, charge);
  const BillingDetails& billing = call.reply.billing;
  const PricingMode requested_mode = get_requested_mode(call.request, call.model);
  const json::Value root = call.request.get_shallow_root();
  const bool has_additional_models = root["models"] || root["fallbacks"] || root["preset"];
  if (call.model.price) {
    PricingMode mode = billing.mode.merge_defaults(requested_mode);
    if (!billing.mode.tier && mode.tier == ServiceTier::flex) {
      // A discount applies only if the provider reports the tier.
      mode.tier.reset();
    }
    charge.cost = compute_total_token_cost(call, charge, mode, has_additional_models);
    *charge.cost += compute_tool_fees(call, charge);
  }
  if (billing.reported_cost) {
    const Money max_stated_cost =
        max_stated_fees +
        compute_cost({.rates = {.input = max_stated_rate, .output = max_stated_rate}},
                     {.input = charge.usage.get_total_input(), .output = charge.usage.output});
    const bool is_plausible = *billing.reported_cost <= max_stated_cost && !charge.is_clamped;
    charge.is_clamped = !is_plausible;
    charge.cost = std::max(charge.cost, is_plausible ? billing.reported_cost : std::nullopt);
  }
  const bool has_account_factor = call.model.price && !charge.is_estimated && !charge.is_clamped &&
                                  !has_additional_models && !overrides_account_default(requested_mode) &&
                                  !call.request.get_features().hosted_tools &&
                                  billing.audio_input == Tokens{};
  if (const Money predicted =
          has_account_factor ? compute_token_cost(call.model, charge.usage, requested_mode) : Money{};
      predicted > Money{}) {
    charge.account_factor =
        std::clamp(to_dollars(*charge.cost) / to_dollars(predicted), 1.0, max_account_factor);
  }
  return charge;
}

}  // namespace tsugi::recovery
