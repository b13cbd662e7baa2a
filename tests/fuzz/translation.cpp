// The input is translated, as a request body and as a non-streaming reply, between all pairs of dialects.

#include "dialect/reply_reader.hpp"
#include "dialect/response_transform.hpp"
#include "dialect/signature.hpp"
#include "dialect/translate.hpp"
#include "recovery/classify.hpp"
#include "support.hpp"

namespace tsugi::fuzz {
namespace {

using dialect::get_codec;
using dialect::Request;

void check_request(const Request& request, Dialect to, FuzzRandom& random) {
  if (request.get_validation_error() || find_untranslatable_feature(request, to)) {
    return;
  }
  const RandomModel model(to, random);
  const Request translated(get_codec(to),
                           translate_request(request, {.model = model.spec,
                                                       .max_tokens = Tokens{4'096},
                                                       .streamed = request.is_streaming(),
                                                       .tag = dialect::make_signature_tag(model.provider)}));
  if (!is_strict_json(request.get_body())) {
    return;
  }
  require(is_strict_json(translated.get_body()) && !translated.get_validation_error(),
          "a translated request is valid", translated.get_body());
  require(translated.get_model() == model.spec.id && translated.get_max_tokens() == Tokens{4'096} &&
              translated.is_streaming() == request.is_streaming(),
          "model, max output tokens and stream flag are preserved", translated.get_body());
  require(
      translated.get_conversation().options.tools.size() == request.get_conversation().options.tools.size(),
      "every tool is preserved", translated.get_body());
}

bool is_complete(const dialect::Reply& reply) {
  static const recovery::ErrorClassifier classifier;
  return classify_reply(classifier, reply, false).kind == FailureClass::ok;
}

void check_reply(std::string_view body, Dialect from, Dialect to) {
  const dialect::Reply reply = parse_reply(get_codec(from), body);
  if (!is_complete(reply)) {
    return;
  }
  const std::string encoded = get_codec(to).write_reply(
      apply_transform(reply, {.from = from, .to = to, .id_suffix = "abc123", .created = 1}));
  require(!is_strict_json(body) || is_strict_json(encoded), "a translated reply is JSON", encoded);
  const dialect::Reply parsed = parse_reply(get_codec(to), encoded);
  require(parsed.stop && parsed.get_text() == reply.get_text(), "a translated reply preserves its text",
          encoded);
}

}  // namespace

void run_target(std::string_view input, FuzzRandom& random) {
  for (const Dialect from : dialects) {
    const Request request(get_codec(from), input, false);
    for (const Dialect to : dialects) {
      if (to != from) {
        check_request(request, to, random);
        check_reply(input, from, to);
      }
    }
  }
}

}  // namespace tsugi::fuzz
