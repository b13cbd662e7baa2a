#include "recovery/classifier/error_token_counts.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <vector>

#include "core/text.hpp"
#include "recovery/classifier/pattern_compiler.hpp"

namespace tsugi::recovery {
namespace {

// The first pattern to set a capture wins, and each number is captured at most once. Captures that are not
// `ErrorTokenCounts` fields: `window` is the context window; `total` is input plus output; `tools` and
// `images` add to the input; `lower_bound` bounds the input, as does `passed` if it overflows by one token;
// `exclusive_limit` bounds the output; `limit` is a limit of unspecified kind.
// NOLINTBEGIN(bugprone-suspicious-missing-comma): long patterns span lines.
constexpr std::string_view token_count_patterns[] = {
    // Structured fields.
    R"(^nctx=#window#)",
    R"(^nprompttokens=#input#)",

    // Rate limits.
    R"((?:tokens per min|tpm\b).*?limit:? #rate_limit#.*?requested:? \W?#requested#)",
    R"(#rate_limit# (?:input )?tokens per min)",
    R"(tokens per min\w*[.,;] requested:? #requested#)",

    // Sums.
    R"(#input# \+ #output# > #window#)",
    R"(\(#output# > #window# - #input#\))",
    R"(<WINDOW>~\(#input# > #window#\))",
    R"(<INPUT>~(?:\+|plus|and) <BUDGET>~<AT_MOST> #window#)",
    R"(<INPUT>[a-z_ ]*[(=:] ?#input#(?: tok\w*)?\)? ?(?:\+|plus|and) [a-z ]*<BUDGET> ?[(=:] ?#output#)",
    R"((?:input and (?:max\w* )?output tokens|max_total_tokens) \(#total#\))",

    // Context window.
    R"(<WINDOW>(?:[ _=](?:is|of|only|just|limit|tokens?|length|size|for|this|the|model|allowed|at|most)"
    R"(|max_total_tokens))*[ :=]*\(?#window#)",
    R"(<WINDOW> (?:of|for) (?:the |this )?(?:model )?\S+ is (?:only )?#window#)",
    R"(<EXCEEDS> the context \(#window#)",
    R"(range of (?:input|prompt) (?:length|tokens?)~[\[(]\d+, ?#window#)",

    // Requested max output tokens.
    R"(#output# (?:tokens )?(?:in|for) the (?:completion|output))",
    R"((?:requested|and|plus) #output# (?:output tokens|completion tokens|<BUDGET>))",
    R"(<BUDGET>(?: is too large| \(current| value| is| of)*[:=( ]+#output#)",

    // Input.
    R"((?:at least|more than|over) #lower_bound# (?:input )?tokens)",
    R"(you passed #passed# input tokens)",
    R"(#input# (?:tokens )?(?:in|from|of) (?:the |your )?(?:input messages|messages|prompt|text input)"
    R"(|input))",
    R"(#tools# (?:in|of) (?:the )?(?:functions|tools|tool input))",
    R"(#images# of image input)",
    R"((?:given:?|has|contains|sent|provided|got) #input# (?:inputs?|prompt) tokens)",
    R"(too long[:,(] ?#input#)",
    R"(\(#input# (?:tokens )?>=? #limit#(?: tokens)?\))",
    R"(\b(?:inputs?|prompts?|messages?|request|conversation)(?:[ _](?:tokens?|length|len|count|size|is)"
    R"(|of|has|have|contains?|was|resulted|in|about|with|total|approximately))*[ :=]+\(?(?:length )"
    R"(|about )?#input#(?: tokens|\)|,| = | exceed| is | but | >|\. |\.?$))",
    R"((?:current|actual|your|total|estimated) (?:\w+ ){0,3}(?:length|tokens|count|size)(?: is)"
    R"(| of)?[ :=]+\(?#total#)",
    R"(number of (?:\w+ ){0,3}tokens(?: in the \w+| is)?[ :]+\(?#total#\)?(?:,? exceed| cannot| is | has ))",
    R"(\b(?:requested|given|got|received|found|sent)(?: about| a total of| tokens)"
    R"(| token count)?[ :=]+\(?#total#)",
    R"(#total# tokens,? (?:which )?(?:is )?<EXCEEDS>)",
    R"(\b(?:takes?|needs?|requires?|uses?|has|contains?|resulted in)(?: about)? #total# tokens)",

    // Output limit.
    R"(<BUDGET>~ to #exclusive_limit# \(exclusive\))",
    R"(<BUDGET>~\[\d+, ?#exclusive_limit#\))",
    R"(<BUDGET>.*?(?:[\[(]\d+, ?|between \d+ and |from \d+(?: \(inclusive\))? to |range:? \d+ ?(?:-)"
    R"(|to) ?)#output_limit#)",
    R"(<BUDGET>[:=( ]+\d+\)? > #output_limit#)",
    R"(<AT_MOST> #output_limit# (?:completion|output) tokens)",
    R"(<AT_MOST> ?#output_limit# (?:at|for) \S*<BUDGET>)",
    R"(<BUDGET>.*?<AT_MOST>[a-z_ ]*[ :=(]*#output_limit#)",
    R"(<BUDGET>~(?:limit|maximum|cap|allowed))"
    R"((?: (?:value|allowed|number|tokens|output|of|is|for|this|the|model|<BUDGET>))*[ :=(]+#output_limit#)",
    R"(<BUDGET>~(?:must|should) be (?:less than|lower than|smaller than|below|<) #exclusive_limit#)",
    R"(<BUDGET> (?:>|greater than|above|exceeds?) #output_limit#)",
    R"(max(?:imum)? (?:number of )?(?:output|completion) (?:tokens?|length))"
    R"((?: (?:limit|allowed|of|is|for|this|the|model))*[ :(]+#output_limit#)",

    // Limits of unspecified kind.
    R"(#window#(?:[ -]tokens?)? (?:maximum|max\b|<WINDOW>))",
    R"((?:limit|maximum|\bmax|allowed|<AT_MOST>|less than))"
    R"((?:[ _](?:allowed|number|tokens?|length|size|of|is|for|this|the|model))*)"
    R"([ :=]+\(?#limit#(?:\.? ?$|[.,;] |\)| ?\(| tokens| for | and | but | - ))",
    R"(#limit#[ -]tokens? limit)",
    R"((?:最大|上限|限制)\D{0,30}#limit#)",
};
// NOLINTEND(bugprone-suspicious-missing-comma)

/// Maps each capture name to its digits in the message text.
using NamedCaptures = std::map<std::string, std::string_view, std::less<>>;

/// Adds the captures of the first match that has no number already in `captures`.
void add_captures(const RE2& pattern, std::string_view message_text, NamedCaptures& captures) {
  std::vector<re2::StringPiece> groups(static_cast<std::size_t>(pattern.NumberOfCapturingGroups()) + 1);
  const auto is_captured = [&captures](re2::StringPiece digits) {
    return std::ranges::any_of(captures,
                               [&](const auto& capture) { return capture.second.data() == digits.data(); });
  };
  std::size_t offset = 0;
  while (pattern.Match(to_re2_view(message_text), offset, message_text.size(), RE2::UNANCHORED, groups.data(),
                       static_cast<int>(groups.size()))) {
    if (std::none_of(groups.begin() + 1, groups.end(), is_captured)) {
      for (const auto& [capture, index] : pattern.NamedCapturingGroups()) {
        const re2::StringPiece digits = groups[static_cast<std::size_t>(index)];
        captures.emplace(capture, std::string_view{digits.data(), digits.size()});
      }
      return;
    }
    offset = static_cast<std::size_t>(groups.front().data() - message_text.data()) + groups.front().size();
  }
}

/// Some vendors end a message with their error code in parentheses. A real limit is within one token of a
/// multiple of 64 or 100.
bool is_vendor_code(std::string_view message_text, std::string_view digits) {
  const std::int64_t number = parse_integer(digits).value_or(0);
  const bool is_round = (number % 64 + 1) % 64 <= 2 || (number % 100 + 1) % 100 <= 2;
  return !is_round && std::string_view{message_text.begin(), digits.begin()}.ends_with('(');
}

NamedCaptures collect_captures(std::string_view message_text) {
  static const auto compiled = compile_patterns(token_count_patterns, std::identity{});
  NamedCaptures captures;
  for (const auto& pattern : compiled) {
    add_captures(*pattern, message_text, captures);
  }
  if (captures.size() == 1 && is_vendor_code(message_text, captures.begin()->second)) {
    captures.clear();
  }
  return captures;
}

}  // namespace

ErrorTokenCounts parse_token_counts(std::string_view message_text) {
  const NamedCaptures captures = collect_captures(message_text);
  const auto get_count = [&captures](std::string_view name) {
    const auto match = captures.find(name);
    const auto number = match == captures.end() ? std::nullopt : parse_integer(match->second);
    return number ? std::optional{std::min(Tokens{*number}, max_token_count)} : std::nullopt;
  };
  ErrorTokenCounts counts{.context_window = get_count("window"),
                          .input = get_count("input") ? get_count("input") : get_count("passed"),
                          .output = get_count("output"),
                          .output_limit = get_count("output_limit"),
                          .rate_limit = get_count("rate_limit"),
                          .requested = get_count("requested")};
  if (const auto exclusive_limit = get_count("exclusive_limit")) {
    counts.output_limit = *exclusive_limit - Tokens{1};
  }

  const Tokens output = counts.output.value_or(Tokens{});
  if (const auto passed_count = get_count("passed");
      passed_count && counts.context_window == *passed_count + output - Tokens{1}) {
    counts.input_is_lower_bound = true;
  } else if (const auto bound = get_count("lower_bound")) {
    counts.input = bound;
    counts.input_is_lower_bound = true;
  } else if (counts.input) {
    *counts.input += get_count("tools").value_or(Tokens{}) + get_count("images").value_or(Tokens{});
  } else if (const auto total = get_count("total");
             total && *total > output && (counts.context_window || !counts.output_limit)) {
    counts.input = *total - output;
  }
  if (!counts.context_window && (counts.input || !counts.output_limit)) {
    counts.context_window = get_count("limit");
  }
  for (auto* count : {&counts.context_window, &counts.input, &counts.output_limit}) {
    if (*count <= Tokens{}) {
      count->reset();
    }
  }
  return counts;
}

}  // namespace tsugi::recovery
