#include "recovery/classifier/pattern_compiler.hpp"

#include <stdexcept>

#include "core/text.hpp"

namespace tsugi::recovery {
namespace {

struct PatternMacro {
  const char* name;
  const char* pattern;
};

constexpr PatternMacro pattern_macros[] = {
    {"<INPUT>", R"(\b(?:inputs?|prompts?|messages?|conversation|history|context|query|sequence)(?:\b|_))"},
    {"<WINDOW>",
     R"(context[ _-]?(?:length|window|size|limit)|max[ _]model[ _]len(?:gth)?|(?:maximum|max) model length)"
     R"(|max[ _]seq(?:uence)?[ _]len(?:gth)?|maximum (?:supported )?sequence length|\bn_ctx\b)"
     R"(|(?:maximum|max)[ _](?:allowed )?(?:prompt|input)[ _](?:token )?(?:length|tokens|size|limit))"
     R"(|max(?:imum)? context\b)"
     R"(|(?:prompt|input) (?:token |length )?limit|models? (?:max(?:imum)? )?token limit)"},
    {"<BUDGET>",
     R"(max_?(?:new_?|output_?|completion_?)?token(?:s_to_sample|s|count)|max_gen_len|num_predict|n_predict)"
     R"(|max(?:imum)? (?:new|output|completion) tokens|maximum tokens you requested|\bmax tokens)"
     R"(|requested (?:number of )?(?:output|completion) tokens|number of (?:output|completion) tokens)"},
    {"<EXCEEDS>", R"(exceed\w*|too (?:long|large|big|high|many)|(?:longer|larger|greater|more|bigger) than)"
                  R"(|overflow\w*|\bover the|beyond|surpass\w*|(?:not|cannot|doesnt|wont) fit|above| >=? )"},
    {"<AT_MOST>",
     R"(less than or equal to|less or equal|<=|≤|at most|a maximum of|up to|(?:limited|capped) (?:to|at))"
     R"(|(?:not|cannot|cant) exceed|(?:no|not|not be|cannot be) (?:more|greater|larger|higher) than)"
     R"(|不能超过|不能大于|小于等于)"},
    {"<EXHAUSTED>",
     R"(exceed\w*|exhaust\w*|reached|\bhit\b|deplet\w*|used up|used all|(?:run|ran|are|is) out)"},
    {"<LONG_PERIOD>",
     R"(per[ -]?(?:day|week|month)|daily|weekly|monthly|/ ?(?:day|month)\b|\b[rt]pd\b|by ?day|per 86400)"
     R"(|\b(?:5|five|24)[ -]hour|for today|this month|billing (?:cycle|period))"},
    {"<SHORT_PERIOD>",
     R"(per[ _-]?(?:min|sec|hour)|/ ?min|\b(?:[io]?tpm|rpm|rps|qps|qpm)\b|per \d\d?s\b|concurren)"},
    {"<MODEL>", R"(\b(?:models?|deployments?|engine)(?:\b|_))"},
    {"<FEATURE>",
     R"(\b(?:param(?:eter)?s?|arguments?|fields?|values?|roles?|tool\w*|function\w*|image\w*|vision|audio)"
     R"(|response_format|temperature|prefill|streaming|thinking|reasoning\w*)\b)"},
    {"<DENIED>",
     R"((?:not|isnt) (?:currently |yet )?(?:available|supported|enabled|activated|allowed|permitted)"
     R"(|accessible|servable|loaded)|unavailable|unsupported|is blocked|only available)"},
    {"<ACCOUNT>", R"(\b(?:organi[sz]ation|account|project|workspace|your (?:access|resource|team|user))\b)"},
    // Completed actions only: a content filter's warning says that an account "may be suspended".
    {"<DISABLED>",
     R"(\b(?:been|is|was|were|are|got) (?:\w+ly |now |\w+ed and )?(?:disabled|suspended|deactivated|banned|restricted)"
     R"(|terminated|locked|frozen|revoked)|been (?:\w+ )?blocked)"},
    {"<VIOLATION>", R"(violat|abus|terms of (?:service|use)|misuse|fraud)"},
    {"<MONEY>", R"(credits?|balance|funds)"},
};

}  // namespace

std::string normalize_message(std::string_view message_text) {
  static const RE2 noise{
      R"(https?://[\x21-\x7e]+|\\[nt]|[`'"\\*]|’|‘|“|”|the model returned the following errors)"
      R"(|received model group.*)",
      RE2::Latin1};
  static const RE2 range_start{R"(([\[(]) ?([01]) ?,)", RE2::Latin1};
  static const RE2 separator{R"((\d),(\d\d\d)\b)", RE2::Latin1};
  static const RE2 whitespace{R"([ \t\r]+)", RE2::Latin1};
  std::string normalized = to_lower(message_text);
  RE2::GlobalReplace(&normalized, noise, "");
  RE2::GlobalReplace(&normalized, range_start, R"(\1\2, )");
  // Adjacent matches share a digit, so each pass removes every other separator.
  for (int pass = 0; pass < 2; ++pass) {
    RE2::GlobalReplace(&normalized, separator, R"(\1\2)");
  }
  RE2::GlobalReplace(&normalized, whitespace, " ");
  return normalized;
}

std::string normalize_codes(std::string_view codes) {
  static const RE2 case_boundary{"([a-z])([A-Z])", RE2::Latin1};
  static const RE2 separator{"[_.:#-]+", RE2::Latin1};
  std::string normalized{codes};
  RE2::GlobalReplace(&normalized, case_boundary, R"(\1 \2)");
  RE2::GlobalReplace(&normalized, separator, " ");
  return to_lower(normalized);
}

std::unique_ptr<const RE2> compile_pattern(std::string_view pattern) {
  static const RE2 number{R"(#(\w+)#)", RE2::Latin1};
  std::string expanded{pattern};
  const auto expand = [&expanded](std::string_view name, const std::string& expansion) {
    for (auto offset = expanded.find(name); offset != std::string::npos;
         offset = expanded.find(name, offset)) {
      expanded.replace(offset, name.size(), expansion);
    }
  };
  for (const PatternMacro& macro : pattern_macros) {
    expand(macro.name, std::string{"(?:"} + macro.pattern + ")");
  }
  // A period within a name or a number, as in "gpt-4.1", does not end the sentence.
  expand("~", R"((?:[^.\n]|\.\S)*?)");
  RE2::GlobalReplace(&expanded, number, R"(\\b(?P<\1>\\d+)\\b)");
  auto compiled = std::make_unique<const RE2>("(?m)" + expanded, RE2::Latin1);
  if (!compiled->ok()) {
    throw std::logic_error("bad built-in classifier pattern: " + compiled->error());
  }
  return compiled;
}

}  // namespace tsugi::recovery
