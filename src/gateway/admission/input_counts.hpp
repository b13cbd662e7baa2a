#pragma once

#include "gateway/context/request_context.hpp"
#include "recovery/spend/input_bound.hpp"

namespace tsugi::gateway {

/// Providers' counts of earlier inputs, kept in the record store as hashes. They tighten the bound on later
/// calls.

/// Whether `amount` is a large enough fraction of the caller's lowest limit to need a tighter bound.
bool is_near_limit(const RequestContext& context, Money amount);

/// Returns the tightest input bound derivable from the content of `request` and the stored counts.
net::Task<recovery::InputBound> load_input_bound(const RequestContext& context,
                                                 const dialect::Request& request, const ModelSpec& model);

/// Whether `store_input_counts` has anything to store after `reply`.
bool has_useful_count(const RequestContext& context, const dialect::Request& request, const ModelSpec& model,
                      const dialect::Reply& reply);

/// `reply.usage` must be provider-reported.
net::Task<> store_input_counts(const RequestContext& context, const dialect::Request& request,
                               const ModelSpec& model, const dialect::Reply& reply);

}  // namespace tsugi::gateway
