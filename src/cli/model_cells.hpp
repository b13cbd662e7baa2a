#pragma once

#include <optional>
#include <string>

#include "core/usage.hpp"

namespace tsugi::cli {

inline std::string format_tokens_cell(std::optional<Tokens> tokens) {
  return tokens ? to_string(*tokens) : "-";
}

inline std::string format_model_label(const std::string& model, const std::string& deployment) {
  return deployment.empty() ? model : model + " at " + deployment;
}

inline std::string format_limit(std::optional<Money> limit) {
  return limit ? to_string(*limit) : "none";
}

inline std::string format_price_cell(const std::optional<Price>& price) {
  return price ? to_string(price->rates.input) + "/" + to_string(price->rates.output) : "-";
}

}  // namespace tsugi::cli
