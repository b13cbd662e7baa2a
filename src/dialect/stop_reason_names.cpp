#include "dialect/stop_reason_names.hpp"

#include <algorithm>
#include <array>

#include "core/text.hpp"

namespace tsugi::dialect {
namespace {

/// Each row lists space-delimited names.
constexpr auto known_stop_reasons = std::to_array<StopReasonName>({
    {" stop end_turn ", StopReason::complete},
    {" stop_sequence ", StopReason::stop_sequence},
    {" tool_calls tool_use function_call ", StopReason::tool_calls},
    {" length max_tokens max_output_tokens token_limit ", StopReason::max_tokens},
    {" model_context_window_exceeded model_length context_length_exceeded error_limit ",
     StopReason::context_window_exceeded},
    {" content_filter content_filtered refusal sensitive safety recitation blocklist prohibited_content spii"
     " image_safety model_armor guardrail_intervened error_toxic ",
     StopReason::refusal},
    {" pause_turn server_timeout compaction steered ", StopReason::paused},
    {" error abort cancelled timeout time_limit network_error insufficient_system_resource"
     " malformed_function_call function_call_filter unexpected_tool_call schema_enforcement_failed"
     " max_messages reasoning_deadline_exceeded ",
     StopReason::unusable},
});

}  // namespace

StopReason read_stop_reason(std::string_view reason_name) {
  // Gemini adds a detail after a colon.
  const std::string padded_name = ' ' + to_lower(reason_name.substr(0, reason_name.find(':'))) + ' ';
  const auto* row = std::ranges::find_if(
      known_stop_reasons, [&](const StopReasonName& entry) { return contains(entry.name, padded_name); });
  return row == known_stop_reasons.end() ? StopReason::complete : row->reason;
}

std::string_view get_stop_reason_name(std::span<const StopReasonName> table, StopReason reason) {
  const auto row = std::ranges::find(table, reason, &StopReasonName::reason);
  return (row == table.end() ? table.begin() : row)->name;
}

}  // namespace tsugi::dialect
