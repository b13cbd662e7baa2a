#pragma once

#include <optional>

#include "config/table.hpp"
#include "core/usage.hpp"

namespace tsugi::config {

/// The rates that one `price` table sets.
class PriceOverride {
 public:
  struct Rates {
    std::optional<Money> input;
    std::optional<Money> output;
    std::optional<Money> cache_read;
    std::optional<Money> cache_write;
    std::optional<Money> cache_write_1h;
  };

  PriceOverride() = default;
  explicit PriceOverride(const Table& table);

  /// Rates that the table omits are derived from `defaults`.
  std::optional<Price> apply_to(const std::optional<Price>& defaults) const;

 private:
  std::optional<Rates> rates_;
  std::optional<Rates> long_context_rates_;
  std::optional<Tokens> long_context_threshold_;
};

}  // namespace tsugi::config
