#include "dialect/messages/thinking.hpp"

#include <algorithm>
#include <array>

#include <fmt/format.h>

namespace tsugi::dialect::messages {
namespace {

/// `budget_tokens` for each `Effort`.
constexpr std::array<Tokens, enum_count<Effort>> thinking_tokens_by_effort{
    Tokens{0}, Tokens{1'024}, Tokens{4'096}, Tokens{10'240}, Tokens{32'000}, Tokens{48'000}, Tokens{64'000}};

}  // namespace

std::optional<Effort> read_effort(json::Value request) {
  const json::Value thinking = request["thinking"];
  if (thinking["type"] == "disabled") {
    return Effort::none;
  }
  if (const auto explicit_effort =
          from_name<Effort>(request["output_config"]["effort"].get_escaped().bytes)) {
    return explicit_effort;
  }
  if (const auto thinking_tokens = thinking["budget_tokens"].get_tokens()) {
    const auto level =
        static_cast<Effort>(std::ranges::lower_bound(thinking_tokens_by_effort, *thinking_tokens) -
                            thinking_tokens_by_effort.begin());
    return std::clamp(level, Effort::low, Effort::high);
  }
  return thinking ? std::optional{Effort::high} : std::nullopt;
}

std::string format_thinking(Effort effort, Reasoning style, Tokens max_tokens) {
  if (effort == Effort::none || style == Reasoning::none) {
    return {};
  }
  if (style != Reasoning::budget) {
    return R"({"type":"adaptive"})";
  }
  const Tokens thinking_tokens =
      std::min(thinking_tokens_by_effort[static_cast<std::size_t>(effort)], max_tokens * 3 / 4);
  return thinking_tokens < min_thinking_tokens
             ? ""
             : fmt::format(R"({{"type":"enabled","budget_tokens":{}}})", thinking_tokens.count());
}

}  // namespace tsugi::dialect::messages
