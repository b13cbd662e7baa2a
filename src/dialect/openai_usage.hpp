#pragma once

#include <optional>
#include <string_view>

#include "core/usage.hpp"
#include "dialect/reply.hpp"
#include "json/writer.hpp"

namespace tsugi::dialect {

/// Field names of `usage`, which has the same structure in Chat and Responses.
struct UsageNames {
  std::string_view input;
  std::string_view input_details;
  std::string_view output;
  std::string_view output_details;
};

inline constexpr UsageNames chat_usage{"prompt_tokens", "prompt_tokens_details", "completion_tokens",
                                       "completion_tokens_details"};
inline constexpr UsageNames responses_usage{"input_tokens", "input_tokens_details", "output_tokens",
                                            "output_tokens_details"};

/// Sets the usage and billing details of `reply`. With 0 input tokens, `reply.usage` is unchanged.
void read_usage(const UsageNames& names, json::Value usage, Reply& reply);
void write_usage(const UsageNames& names, const Usage& usage, json::Writer& writer);

}  // namespace tsugi::dialect
