#include "sim/mock_reply.hpp"

#include <algorithm>
#include <random>

#include <fmt/format.h>

#include "core/text.hpp"

namespace tsugi::sim {
namespace {

using dialect::StopReason;

std::string generate_words(std::string_view consonants, Tokens length) {
  constexpr std::string_view vowels = "aeiou";
  std::minstd_rand generator;  // NOLINT(bugprone-random-generator-seed): the text must repeat.
  std::string text;
  for (std::int64_t word = 0; word < length.count(); ++word) {
    for (const std::string_view letters : {consonants, vowels, vowels}) {
      text += letters[generator() % letters.size()];
    }
    text += ' ';
  }
  return text;
}

/// Truncates `text` to `token_limit` and returns its new token count.
Tokens truncate_to_tokens(std::string& text, Tokens token_limit) {
  const auto bytes = static_cast<std::size_t>(std::max(token_limit, Tokens{}).count()) * bytes_per_token;
  text.resize(std::min(text.size(), bytes));
  return count_text_tokens(text);
}

/// Returns the synthetic text after `prefix`, or all of it if `prefix` does not match.
std::string get_remaining_text(Tokens length, FaultKind fault, std::string_view prefix) {
  if (fault == FaultKind::start_over) {
    return generate_words("cfpqstx", length);
  }
  const std::string full_text = make_synthetic_text(length);
  const std::size_t prefix_size = std::min(full_text.size(), prefix.size());
  return full_text.starts_with(prefix.substr(0, prefix_size)) ? full_text.substr(prefix_size) : full_text;
}

/// Returns the text that the model repeats before continuing.
std::string_view get_repeated_text(FaultKind fault, const MockRequest& request) {
  if (fault == FaultKind::start_over) {
    return {};
  }
  return fault == FaultKind::echo ? request.reply_prefix : request.overlap;
}

void add_tool_call(dialect::Reply& reply, std::string arguments, const MockRequest& request) {
  // A non-streaming Messages reply stores the input as an object, so truncated arguments become `{}`.
  if (request.dialect == Dialect::messages && !request.streamed && arguments != make_synthetic_arguments()) {
    arguments = "{}";
    reply.stop = StopReason::max_tokens;
  }
  reply.blocks.push_back({.kind = dialect::BlockKind::tool_call,
                          .text = json::escape(arguments),
                          .call_id = fmt::format("call_mock_{}", request.serial),
                          .name = json::escape(request.tool)});
}

}  // namespace

Tokens count_text_tokens(std::string_view text) {
  return Tokens{static_cast<std::int64_t>((text.size() + bytes_per_token - 1) / bytes_per_token)};
}

std::string make_synthetic_text(Tokens length) {
  return generate_words("bdghjklmnrvwyz", length);
}

std::string make_synthetic_arguments() {
  return fmt::format(R"({{"note":"{}"}})", make_synthetic_text(Tokens{5}));
}

dialect::Reply generate_reply(const MockModelConfig& config, FaultKind fault, const MockRequest& request) {
  const bool calls_tool = !request.tool.empty();
  const std::string_view repeated = get_repeated_text(fault, request);
  std::string text = get_remaining_text(calls_tool ? config.preamble_tokens : config.answer_tokens, fault,
                                        request.reply_prefix);
  std::string arguments = calls_tool ? make_synthetic_arguments() : "";
  if (fault == FaultKind::bad_arguments) {
    arguments.resize(arguments.size() / 2);
  }

  const Tokens full_tokens = count_text_tokens(text) + count_text_tokens(arguments);
  // The server echoes a prefill, so the echo does not count against `max_tokens`.
  const Tokens repeat_cost = request.overlap.empty() ? Tokens{} : count_text_tokens(repeated);
  const Tokens max_tokens =
      request.max_tokens.value_or(std::min(config.max_output, config.context_window - request.input));
  const Tokens token_limit = std::min(max_tokens - repeat_cost,
                                      fault == FaultKind::output_truncated ? full_tokens / 2 : full_tokens);
  Tokens generated = truncate_to_tokens(text, token_limit);
  generated += truncate_to_tokens(arguments, token_limit - generated);

  dialect::Reply reply{
      .id = fmt::format("mock_{}", request.serial),
      .model = json::escape(request.model),
      .created = std::chrono::floor<std::chrono::seconds>(get_wall_time()).time_since_epoch().count(),
      .stop = calls_tool ? StopReason::tool_calls : StopReason::complete,
      .usage = Usage{.input = request.input, .output = std::min(max_tokens, repeat_cost + generated)}};
  text.insert(0, repeated);
  if (token_limit < full_tokens) {
    reply.stop = StopReason::max_tokens;
  }
  if (token_limit < Tokens{}) {
    text.resize(get_utf8_prefix(
                    text, static_cast<std::size_t>(std::max(max_tokens, Tokens{}).count()) * bytes_per_token)
                    .size());
  }
  if (!text.empty() || !calls_tool) {
    reply.blocks.push_back({.text = json::escape(text)});
  }
  if (!arguments.empty()) {
    add_tool_call(reply, std::move(arguments), request);
  }
  return reply;
}

}  // namespace tsugi::sim
