// The input is a request body. Every edit of valid JSON must produce a valid request.

#include "dialect/request_patch.hpp"
#include "recovery/compaction/compaction.hpp"
#include "recovery/compaction/history_analysis.hpp"
#include "recovery/stream/partial_reply.hpp"
#include "support.hpp"

namespace tsugi::fuzz {
namespace {

using dialect::Request;

void require_valid_request(const Request& edited, std::string_view invariant) {
  require(is_strict_json(edited.get_body()) && !edited.get_validation_error(), invariant, edited.get_body());
}

void check_parameters(const Request& request, FuzzRandom& random) {
  const RandomModel model(request.get_codec().dialect, random);
  const dialect::RequestEncodeOptions options{
      .model = model.spec,
      .max_tokens = random.next_bool() ? request.get_max_tokens() : Tokens{4'096},
      .streamed = request.is_streaming(),
      .prefilled = random.next_bool()};
  const Request edited(request.get_codec(), patch_parameters(request, options, random.next_bool()).str());
  require_valid_request(edited, "the request is valid after patching parameters");
  require(edited.get_model() == model.spec.id, "the model is set", edited.get_body());
  require(!options.max_tokens || edited.get_max_tokens() == options.max_tokens, "max output tokens is set",
          edited.get_body());
  require(edited.is_streaming() == request.is_streaming(), "the stream flag is preserved", edited.get_body());
}

void check_thinking(const Request& request, FuzzRandom& random) {
  const RandomModel model(request.get_codec().dialect, random);
  if (auto body = filter_signatures(request, model.provider, random.next_bool())) {
    require_valid_request(Request(request.get_codec(), std::move(*body)),
                          "the request is valid after removing signatures");
  }
  if (auto body = drop_old_thinking(request, random.next_below(3))) {
    require_valid_request(Request(request.get_codec(), std::move(*body)),
                          "the request is valid after removing thinking");
  }
}

void check_continuation(const Request& request, FuzzRandom& random) {
  const dialect::Reply partial_reply{.blocks = {{.text = R"(It said \"\u00e9\"\n and then )"}}};
  const auto method = random.next_bool() ? recovery::ResumeMethod::prefill : recovery::ResumeMethod::prompt;
  const Request edited(request.get_codec(), build_continuation_body(request, partial_reply, method));
  require_valid_request(edited, "the continuation request is valid");
  require(edited.get_conversation().messages.size() > request.get_conversation().messages.size(),
          "a continuation adds to the history", edited.get_body());
}

void check_compaction(const Request& request, FuzzRandom& random) {
  const dialect::Conversation& history = request.get_conversation();
  const recovery::HistoryTokenCounts token_counts = recovery::count_history_tokens(history, 1);
  const auto plan =
      plan_compaction(token_counts, {.keep_messages = 1 + static_cast<int>(random.next_below(4))});
  if (!plan || history.messages.empty()) {
    return;
  }
  const auto edited = recovery::apply_compaction(
      request,
      {.summarized_count = plan->split_index,
       .summary = "A \"summary\".\n",
       .user_text_index =
           token_counts.user_text_index < plan->split_index ? token_counts.user_text_index : std::nullopt,
       .message_count = history.messages.size(),
       .strips_thinking = random.next_bool(),
       .max_result_tokens = random.next_bool() ? std::optional{Tokens{8}} : std::nullopt,
       .images_dropped_before = random.next_below(history.messages.size())});
  require_valid_request(*edited, "the compacted request is valid");
  require(recovery::find_history_error(history) || !recovery::find_history_error(edited->get_conversation()),
          "compaction preserves tool call pairing", edited->get_body());
}

}  // namespace

void run_target(std::string_view input, FuzzRandom& random) {
  const Request request(dialect::get_codec(random.next_dialect()), input, false);
  if (request.get_validation_error()) {
    return;
  }
  request.get_features();
  request.get_conversation();
  if (is_strict_json(input) && request.get_full_root()) {
    check_parameters(request, random);
    check_thinking(request, random);
    check_continuation(request, random);
    check_compaction(request, random);
  }
}

}  // namespace tsugi::fuzz
