#include "recovery/classifier/account_evidence.hpp"

#include "recovery/classifier/pattern_compiler.hpp"
#include "recovery/classifier/rules.hpp"

namespace tsugi::recovery {
namespace {

using enum FailureClass;

bool is_implied_by_status(FailureClass kind, int status) {
  if (kind == auth) {
    return status == 401;
  }
  if (kind == quota_exhausted) {
    return status == 401 || status == 402 || status == 429;
  }
  return (kind == rate_limited || kind == overloaded) && (status == 429 || status >= 498);
}

/// The error is about a feature or the size of this request, so other requests may succeed.
bool mentions_request_feature(std::string_view message_text) {
  static const auto pattern = compile_pattern(
      R"(\b(?:mcp|tools?|scopes?|beta|cors|oauth|images?|web search|fast mode|flex|long context)\b|can only afford)"
      R"(|fewer <BUDGET>)");
  return RE2::PartialMatch(to_re2_view(message_text), *pattern);
}

/// Some providers report account state with status 400. A request can control part of `message`, but not its
/// prefix.
bool starts_with_account_statement(std::string_view message) {
  static const auto pattern = compile_pattern(
      R"(\A(?:your credit balance is too low to|you have reached your specified (?:\w+ )?api usage limits)"
      R"(|this organization has been disabled|api key (?:not valid|expired)\. please|incorrect api key provided))");
  return RE2::PartialMatch(to_re2_view(message), *pattern);
}

}  // namespace

bool has_account_evidence(FailureClass kind, int status, const ErrorText& text) {
  if ((kind != auth && kind != quota_exhausted && kind != rate_limited && kind != overloaded) ||
      (kind == auth && status == 403) || mentions_request_feature(normalize_message(text.messages))) {
    return false;
  }
  const auto code_match = match_specific_rules(status, normalize_codes(text.outermost_codes), {});
  return is_implied_by_status(kind, status) || (code_match && code_match->kind == kind) ||
         (text.innermost_messages.empty() && starts_with_account_statement(normalize_message(text.message)));
}

}  // namespace tsugi::recovery
