// The input is a response body. Its first line is also used as a header value.

#include "dialect/codec.hpp"
#include "recovery/classify.hpp"
#include "support.hpp"

namespace tsugi::fuzz {
namespace {

constexpr std::array statuses{200, 200, 400, 400, 401, 402, 403, 404, 408, 413, 422, 429, 429, 500, 503, 529};
constexpr auto header_names = make_names("retry-after", "retry-after-ms", "x-ratelimit-reset-tokens",
                                         "anthropic-ratelimit-requests-reset", "x-should-retry");

void check_numeric_fields(const Failure& failure) {
  require(failure.retry_after.value_or(Duration{}) >= Duration{}, "retry_after is not negative");
  for (const auto& size :
       {failure.context_window, failure.input_tokens, failure.output_limit, failure.token_rate_limit}) {
    require(!size || (*size >= Tokens{} && *size <= max_token_count), "token counts are within bounds");
  }
  require(failure.limit != SizeLimit::per_minute || !failure.context_window,
          "a per-minute limit is not parsed as a context window");
}

}  // namespace

void run_target(std::string_view input, FuzzRandom& random) {
  static const recovery::ErrorClassifier classifier;
  const int status = statuses.at(random.next_below(statuses.size()));
  const Dialect dialect = random.next_dialect();
  const std::array headers{
      Header{header_names.at(random.next_below(header_names.size())), input.substr(0, input.find('\n'))},
      Header{"date", "Mon, 01 Jun 2026 12:00:00 GMT"}};

  const Failure failure = classify_response(classifier, dialect, status, headers, input);
  require(recovery::is_success(status) || failure.kind != FailureClass::ok, "an error status is never ok");
  check_numeric_fields(failure);

  const std::string encoded = dialect::get_codec(dialect).write_error(
      {status, std::string(name(failure.kind)), recovery::extract_error_message(input)});
  require(is_strict_json(encoded), "a re-encoded error is valid JSON", encoded);
  require(classify_response(classifier, dialect, 200, {}, encoded).kind != FailureClass::ok,
          "a re-encoded error is not classified as ok", encoded);
}

}  // namespace tsugi::fuzz
