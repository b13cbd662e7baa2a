#include "recovery/compaction/compaction.hpp"

#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include "recovery/compaction/history_analysis.hpp"
#include "recovery/token_estimate.hpp"

namespace tsugi::recovery {
namespace {

/// Returns a request of at least `bytes`: one task, then tool calls whose results contain source code.
std::string make_agent_history(std::size_t bytes) {
  std::string body = R"({"model":"m","messages":[{"role":"user","content":"Fix the import."})";
  for (std::size_t turn = 0; body.size() < bytes; ++turn) {
    body += fmt::format(
        R"(,{{"role":"assistant","content":[{{"type":"tool_use","id":"t{0}","name":"read","input":{{"path":"{0}.py"}}}}]}})"
        R"(,{{"role":"user","content":[{{"type":"tool_result","tool_use_id":"t{0}","content":")",
        turn);
    for (std::size_t line = 0; line < 5 + (turn * 37 % 60); ++line) {
      body += R"(    total = sum(row[\"price\"] for row in basket)\n)";
    }
    body += R"("}]})";
  }
  return body + "]}";
}

/// Measures compaction without the summary call: parse, estimate, plan, hash, rewrite and validate.
void plan_and_rewrite(benchmark::State& state) {
  const std::string body = make_agent_history(static_cast<std::size_t>(state.range(0)) << 20U);
  while (state.KeepRunning()) {
    const dialect::Request request(dialect::get_codec(Dialect::messages), body, false);
    const dialect::Conversation& conversation = request.get_conversation();
    benchmark::DoNotOptimize(estimate_tokens(conversation));
    const CompactionPlan plan = *plan_compaction(count_history_tokens(conversation, 1),
                                                 {.keep_messages = 6, .max_input_tokens = Tokens{200'000}});
    benchmark::DoNotOptimize(compute_prefix_digests(conversation, {&plan.split_index, 1}));
    const auto rewritten = apply_compaction(request, {.summarized_count = plan.split_index,
                                                      .summary = "Read many files.",
                                                      .message_count = conversation.messages.size(),
                                                      .strips_thinking = true});
    benchmark::DoNotOptimize(find_history_error(rewritten->get_conversation()));
    benchmark::DoNotOptimize(find_history_error(conversation));
  }
}

BENCHMARK(plan_and_rewrite)->ArgName("MB")->Arg(4)->Arg(40)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace tsugi::recovery
