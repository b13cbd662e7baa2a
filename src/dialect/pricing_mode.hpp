#pragma once

#include "core/billing.hpp"
#include "json/document.hpp"

namespace tsugi::dialect {

/// Reads `service_tier`, `speed` and `inference_geo` from a request or reply. `reads_tier` is the codec's
/// `prices_by_service_tier`.
PricingMode read_pricing_mode(json::Value object, bool reads_tier);

/// Reads the cost and web search count from `usage`, in any provider's format.
void read_reported_charges(json::Value usage, BillingDetails& billing);

}  // namespace tsugi::dialect
