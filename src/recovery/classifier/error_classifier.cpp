#include "recovery/classifier/error_classifier.hpp"

#include <optional>
#include <stdexcept>
#include <utility>
#include <vector>

#include "core/text.hpp"
#include "recovery/classifier/account_evidence.hpp"
#include "recovery/classifier/error_text.hpp"
#include "recovery/classifier/error_token_counts.hpp"
#include "recovery/classifier/pattern_compiler.hpp"
#include "recovery/classifier/retry_after.hpp"
#include "recovery/classifier/rules.hpp"

namespace tsugi::recovery {
namespace {

using enum FailureClass;

/// A rate limit with a longer retry delay is classified as `quota_exhausted`.
constexpr Duration max_rate_limit_delay = std::chrono::hours{1};

bool is_size_failure(FailureClass kind) {
  return kind == context_too_long || kind == output_budget_too_large;
}

int get_effective_status(int status, const ErrorText& text) {
  const int outer_status = status < 400 ? text.stated_status.value_or(status) : status;
  return text.wrapped_status.value_or(outer_status >= 500 ? text.wrapped_type_status.value_or(outer_status)
                                                          : outer_status);
}

/// A validation error quotes the caller's identifiers, which could match any rule.
std::string mask_quoted_identifiers(std::string message_text) {
  static const RE2 identifier{R"((^|[\s(\[])['"`][\w./:@-]+['"`])", RE2::Latin1};
  RE2::GlobalReplace(&message_text, identifier, R"(\1x)");
  return message_text;
}

/// A match in the innermost error takes precedence, since a wrapper's class is inferred by another gateway.
RuleMatch match_cause(int status, const ErrorText& text, std::string_view message_text) {
  if (const auto innermost_match = match_specific_rules(status, normalize_codes(text.innermost_codes),
                                                        normalize_message(text.innermost_messages))) {
    return *innermost_match;
  }
  const std::string codes = normalize_codes(text.codes);
  const RuleMatch cause = match_rules(status, codes, message_text);
  const bool is_request_error = cause.kind == invalid_request || is_size_failure(cause.kind);
  if ((status == 400 || status == 422) && !is_request_error && cause.kind != model_unavailable &&
      text.innermost_messages.empty()) {
    return match_rules(status, codes, normalize_message(mask_quoted_identifiers(text.messages)));
  }
  return cause;
}

/// Providers use one message for both size failures; only the token counts distinguish them.
FailureClass classify_size_failure(FailureClass matched_class, const ErrorTokenCounts& counts) {
  if (!counts.context_window || !counts.input) {
    return counts.context_window && counts.output >= counts.context_window ? output_budget_too_large
                                                                           : matched_class;
  }
  if (*counts.input >= *counts.context_window) {
    return context_too_long;
  }
  if (counts.input_is_lower_bound) {
    // The input size is unknown, so the output is the cause only if it is at least half the context window.
    return counts.output >= *counts.context_window / 2 ? output_budget_too_large : context_too_long;
  }
  return counts.output ? output_budget_too_large : matched_class;
}

RuleMatch refine_rule_match(RuleMatch cause, const ErrorTokenCounts& counts,
                            std::optional<Duration> retry_after) {
  if (cause.kind == rate_limited) {
    if (counts.rate_limit && counts.requested > counts.rate_limit) {
      return {context_too_long, SizeLimit::per_minute};
    }
    return {retry_after > max_rate_limit_delay ? quota_exhausted : rate_limited};
  }
  if (cause.kind == invalid_request && counts.context_window && counts.input > counts.context_window) {
    return {context_too_long};
  }
  if (is_size_failure(cause.kind) && cause.limit == SizeLimit::context_window) {
    return {classify_size_failure(cause.kind, counts)};
  }
  return cause;
}

Failure make_failure(RuleMatch cause, const ErrorTokenCounts& counts, std::optional<Duration> retry_after) {
  Failure failure{.kind = cause.kind, .limit = cause.limit};
  if (!is_size_failure(cause.kind)) {
    failure.retry_after = retry_after;
  } else if (cause.limit == SizeLimit::per_minute) {
    failure.token_rate_limit = counts.rate_limit;
    failure.output_limit = cause.kind == output_budget_too_large ? counts.rate_limit : std::nullopt;
  } else if (cause.limit == SizeLimit::context_window) {
    failure.context_window = counts.context_window;
    failure.input_tokens = counts.input_is_lower_bound ? std::nullopt : counts.input;
    failure.input_is_lower_bound = counts.input_is_lower_bound && counts.input < counts.context_window;
    // If the error also counts the input, the limit applies to the sum.
    if (cause.kind == output_budget_too_large && !(counts.context_window && counts.input) &&
        counts.output_limit != counts.context_window) {
      failure.output_limit = counts.output_limit;
    }
  }
  return failure;
}

bool is_signature_error(std::string_view text) {
  static const auto pattern = compile_pattern(
      "(thinking|thought|reasoning)~(signature|cannot be modified|different conversation)|signature~thinking"
      "|must start with a thinking block|bound to a different conversation|encrypted.content|item~type "
      "reasoning~without its required");
  return RE2::PartialMatch(to_re2_view(text), *pattern);
}

}  // namespace

struct ErrorClassifier::UserRules {
  std::vector<std::pair<ClassifierRule, std::unique_ptr<const RE2>>> compiled;

  std::optional<FailureClass> match(int status, const ErrorText& text) const {
    for (const auto& [rule, pattern] : compiled) {
      if (rule.status.value_or(status) == status &&
          (RE2::PartialMatch(text.messages, *pattern) || RE2::PartialMatch(text.codes, *pattern))) {
        return rule.kind;
      }
    }
    return std::nullopt;
  }
};

ErrorClassifier::ErrorClassifier(std::span<const ClassifierRule> user_rules) {
  auto rules = std::make_shared<UserRules>();
  RE2::Options options{RE2::Quiet};
  options.set_case_sensitive(false);
  for (const ClassifierRule& rule : user_rules) {
    auto pattern = std::make_unique<const RE2>("(?m)" + rule.pattern, options);
    if (!pattern->ok() || rule.kind == ok) {
      throw std::invalid_argument("classifier rule '" + rule.pattern +
                                  "': " + (pattern->ok() ? "an error cannot be ok" : pattern->error()));
    }
    rules->compiled.emplace_back(rule, std::move(pattern));
  }
  user_rules_ = std::move(rules);
}

Failure ErrorClassifier::classify(int status, Headers headers, std::string_view body) const {
  ErrorText text = parse_error_text(body);
  const std::string_view aws_type = find_header(headers, "x-amzn-errortype");
  text.codes += aws_type.substr(0, aws_type.find(':'));

  const std::string message_text = normalize_message(text.messages);
  const auto retry_after = parse_retry_after(headers, text.fields, message_text);
  const auto user_class = user_rules_->match(status, text);
  const RuleMatch cause = user_class ? RuleMatch{*user_class}
                                     : match_cause(get_effective_status(status, text), text, message_text);
  const bool has_token_counts =
      is_size_failure(cause.kind) || contains(message_text, "token") || contains(message_text, "tpm");
  const ErrorTokenCounts counts =
      has_token_counts ? parse_token_counts(text.fields + message_text) : ErrorTokenCounts{};
  Failure failure =
      make_failure(user_class ? cause : refine_rule_match(cause, counts, retry_after), counts, retry_after);
  failure.bad_signature = failure.kind == FailureClass::invalid_request &&
                          is_signature_error(normalize_codes(text.codes) + ' ' + message_text);
  failure.is_account_wide =
      has_account_evidence(failure.kind, status < 400 ? text.stated_status.value_or(status) : status, text);
  failure.is_retryable = find_header(headers, "x-should-retry") != "false";
  return failure;
}

std::string extract_error_message(std::string_view body) {
  return parse_error_text(body).message;
}

}  // namespace tsugi::recovery
