#include "recovery/classifier/rules.hpp"

#include <cstdint>
#include <set>
#include <span>
#include <utility>

#include "recovery/classifier/pattern_compiler.hpp"

namespace tsugi::recovery {
namespace {

using enum FailureClass;

enum class RuleSource : std::uint8_t { in_codes, in_text, in_both };
using enum RuleSource;

enum class StatusCondition : std::uint8_t {
  any_status,
  /// With a 429, "too many tokens" refers to a rate limit.
  not_429,
  /// A 4xx other than 408 and 429.
  client_error,
  /// Neither `client_error` nor 429.
  not_client_error,
  /// 500, or a status below 400.
  unspecific,
};
using enum StatusCondition;

struct Rule {
  FailureClass kind;
  RuleSource source;
  StatusCondition condition;
  std::string_view pattern;
  SizeLimit limit = SizeLimit::context_window;
};

// The first match wins. `pattern_compiler.hpp` documents the syntax.
constexpr Rule specific_rules[] = {
    // An account suspended for a content violation rejects all other content too.
    {auth, in_text, any_status,
     R"((?:<ACCOUNT>|\b(?:api key|user|service)\b)(?: \S+){0,4} (?:<DISABLED>|(?:is |was )?(?:blocked|denied access))~<VIOLATION>)"
     R"(|<ACCOUNT>~<DISABLED>~<VIOLATION>|<DISABLED>~(?:in|for|on) (?:this|your) <ACCOUNT>~<VIOLATION>)"
     R"(|<VIOLATION>~<ACCOUNT>~<DISABLED>|账[号户].{0,30}(?:封禁|冻结|停用|禁用).{0,30}(?:违规|违反))"
     R"(|(?:违规|违反).{0,60}账[号户]已.{0,6}(?:封禁|冻结|停用|禁用))"},
    {auth, in_codes, any_status,
     R"((?:account|organization|consumer|user) (?:deactivated|suspended|restricted|terminated|banned))"
     R"(|tos violation)"},

    // Codes that identify one cause.
    {context_too_long, in_codes, any_status,
     R"((?:context|content)(?: length| window| size| limit)? exceed|context window error|exceed\w* context)"
     R"(|context (?:overflow|too (?:large|long))|(?:prompt|input) (?:is )?too long)"
     R"(|too many (?:prompt|input) tokens|max prompt tokens|tokens limit reached)"},
    {content_blocked, in_codes, any_status,
     R"(content (?:filter|policy|blocked|moderation)|policy violation|moderation|data inspection)"
     R"(|prohibited content|sensitive (?:content|words)|guardrail|^safety|^refusal|recitation)"
     R"(|(?:cyber|bio|usage) policy|censor)"},
    {quota_exhausted, in_codes, any_status,
     R"(insufficient (?:\w+ )?<MONEY>|credit (?:limit|balance)|credits error)"
     R"(|budget exceeded|billing|arrearage|overdue|usage limit|usage not included|quota exhausted)"
     R"(|<LONG_PERIOD>|payment required|exceeded current quota|free tier only|insufficient user quota)"
     R"(|spend limit|^set limit|(?:usage|allowance|credits?|budget|trial|balance) (?:exhausted|depleted|used up))"},
    {overloaded, in_codes, any_status,
     R"(overload|capacity|server (?:is )?busy|queue (?:exceeded|full)|model not ready|slow down)"},
    {model_unavailable, in_codes, any_status,
     R"((?:model|deployment|engine) (?:is )?not (?:found|available|supported|exist|open|allowed))"
     R"(|(?:unknown|invalid|unsupported|unavailable) (?:api for )?model$)"
     R"(|model (?:decommissioned|deprecated|retired|terms|unavailable|access denied|permission))"
     R"(|deployment ?not ?found)"},
    {auth, in_codes, any_status,
     R"(invalid api ?key|api key (?:invalid|expired)|(?:token|key) (?:expired|revoked)|expired token)"
     R"(|unrecognized client)"},
    {invalid_request, in_codes, any_status,
     R"(tool use failed|json validate failed|output parse failed|unsupported parameter|unknown parameter)"
     R"(|invalid function parameters|data residency mismatch|image (?:(?:file )?too|parse error|file not found))"
     R"(|(?:invalid|empty|failed to download) (?:base64 )?image|unsupported image)"},

    // Validation errors. They quote the caller's identifiers, which could match any later rule.
    {invalid_request, in_text, client_error,
     R"(invalid (?:json )?schema|unrecognized request argument|unknown (?:name|field|parameter|variant))"
     R"(|extra inputs are not permitted|supported values are|\btool \w+ not found|tool call validation)"
     R"(|(?:function|tool) names? must|ids were found without|did not have response messages)"},
    {invalid_request, in_text, any_status,
     R"(requires --\w+|roles must alternate|no tool calls but|(?:image|audio) input is not supported)"
     R"(|failed to parse (?:messages|tools)|invalid (?:user|assistant|system|tool) message)"
     R"(|unexpected endpoint)"},
    // Credential and limit errors of a server named in the request do not apply to the provider.
    {invalid_request, in_text, client_error,
     R"(\bmcp (?:server|tool)|tool[ _]choice~(?:not found|not in|does not match|unknown))"
     R"(|(?:error|failed|unable|could not)(?: to| while)? (?:download|fetch)\w*~\b(?:image|file|url|document))"},
    {model_unavailable, in_text, client_error, R"(data[ -]retention|<MODEL>~retention settings)"},

    // Account limits: the period determines whether a retry can succeed.
    {quota_exhausted, in_text, any_status,
     R"(<LONG_PERIOD>~(?:limit|quota|allocation|allowance|budget|<EXHAUSTED>))"
     R"(|(?:limit|quota|<EXHAUSTED>|too many)~<LONG_PERIOD>|\blimit:? 0\b|使用上限)"
     R"(|(?:今日|当日|每日|每天|本月|每月|每周).{0,40}(?:上限|限额|限制|用完|用尽))"},
    {output_budget_too_large, in_text, any_status, R"(request too large~output tokens per min)",
     SizeLimit::per_minute},
    {context_too_long, in_text, any_status, R"(request too large~<SHORT_PERIOD>)", SizeLimit::per_minute},
    {rate_limited, in_codes, any_status, R"(per minute|rate quota)"},
    {rate_limited, in_text, any_status,
     R"((?:limit|quota|<EXHAUSTED>|too many)~<SHORT_PERIOD>|<SHORT_PERIOD>~(?:limit|quota|<EXHAUSTED>))"
     R"(|too many tokens~wait|allocated quota exceeded|quota exceeded for metric.*\s*please retry in)"},
    {quota_exhausted, in_text, any_status,
     R"((?:insufficient|not enough|out of|no remaining|no more|negative|requires more|draws? from))"
     R"((?: \w+){0,2}[ _](?:<MONEY>|quota|usage)\b|\b<MONEY>\b~(?:too low|insufficient|not enough|<EXHAUSTED>))"
     R"(|<EXHAUSTED>~(?:credits|budget\b|allowance|(?:free|trial) (?:tier|quota)|your current quota)"
     R"(|(?:spend\w*|usage|billing|credit|cost|session|plan|subscription) (?:hard |quota )?(?:limits?|cap)))"
     R"(|(?:budget|free usage|(?:spend\w*|usage|key|hard) (?:limit|cap)) (?:has been |is |was )?<EXHAUSTED>)"
     R"(|exceededbudget)"
     R"(|(?:used|consumed|exhausted|spent)(?: up)? (?:all|your|the)~(?:(?:free|included|extra|trial) (?:\w+ )?)"
     R"((?:usage|tokens|requests|messages|calls)|allowance|allotment|points))"
     R"(|(?:allowance|allotment|(?:free|included|trial) (?:usage|tokens|quota))~(?:exhausted|used up|depleted))"
     R"(|(?:any|no) credits|payment (?:is )?required|payment instrument|(?:enable|requires?) billing)"
     R"(|arrear|overdue|unpaid|good standing|billing~(?:not active|disabled|not enabled)|plan and billing)"
     R"(|(?:plan|subscription|trial|package)~(?:expired|ended)|quota will reset (?:at|on|when)|余额不足)"
     R"(|欠费|(?:额度|配额|余额).{0,12}(?:不足|用尽|用完|耗尽|失败)|套餐.{0,12}到期)"},

    {quota_exhausted, in_text, any_status,
     R"((?:exhausted|used up|used 100% of) (?:\w+ ){0,2}(?:quota|usage)\b|hit your limit\W+resets|individual quota reached)"
     R"(|\b(?:quota|plan|package|tier usage)\b~(?:used up|depleted)|no (?:remaining \w+|\w+ (?:left|remaining))~\bplan\b)"},

    // Size. The token counts then select the context window or the output limit.
    {context_too_long, in_text, any_status,
     R"(extra usage is required for long context|<BUDGET> must be at least 1, got -\d|context shift is)"},
    {invalid_request, in_text, client_error,
     R"(<BUDGET>~(?:greater than thinking|budget_tokens|thinking_budget))"
     R"(|(?:budget_tokens|thinking_budget)~<BUDGET>|<BUDGET>~got:? (?:0\b|-\d))"},
    {output_budget_too_large, in_text, not_429,
     R"(<BUDGET>~(?:too (?:large|big|high)|exceed|<AT_MOST>|less than|is limited|> |range|between)"
     R"(|(?:is|cannot be) (?:greater|larger) than|above (?:the )?max|be (?:in )?[\[(]\d|范围|超过|超出|过大))"
     R"(|range of <BUDGET>|invalid <BUDGET>.*<AT_MOST>|<AT_MOST> \d+ (?:completion|output) tokens)"
     R"(|<AT_MOST> ?\d+ (?:at|for) \S*<BUDGET>)"},
    {output_budget_too_large, in_text, any_status,
     R"(<EXCEEDS>~(?:maximum|max|allowed) (?:number of )?(?:output|completion) (?:tokens|length))"},
    {context_too_long, in_text, any_status,
     R"(<EXCEEDS>~<WINDOW>|<WINDOW>~(?:<EXCEEDS>|is full|reached|not enough)|maximum (?:context|prompt) length)"
     R"(|larger context|(?:prompt|input|conversation|history|context)(?: is| was)? too (?:long|large|big))"
     R"(|request(?: is)? too long|context[_ ](?:length[_ ]exceeded|overflow))"
     R"(|range of (?:input|prompt) (?:length|tokens?)|contextwindowexceeded|supports only \w+ context)"
     R"(|(?:上下文|输入|提示词|prompt|消息|文本).{0,30}(?:超长|过长|太长|超限|超出))"
     R"(|(?:超过|超出).{0,30}(?:上下文|最大长度|长度限制|最大输入)|长度.{0,24}(?:超过|超出))"},
    {context_too_long, in_text, not_429,
     R"((?:content|output|text|input|instructions): string too long|\b(?:messages|input): array too long)"
     R"(|too many total text bytes|prompt: expected maxlength)"
     R"(|(?:request|payload|body|entity)(?: body| size| payload)*(?: is)? (?:too (?:large|big))"
     R"(|exceeds? (?:the )?(?:max\w* (?:allowed )?(?:size|number of bytes)|limit|\d))|request_too_large)"
     R"(|(?:message|request|payload|body) size~exceed|length limit exceeded|请求体.{0,12}(?:过大|超))",
     SizeLimit::bytes},
    {invalid_request, in_text, client_error,
     R"((?:string|array) too long|(?:string|list) should have at most|image~(?:dimensions?|\d ?mb\b|pixels))"
     R"(|too many (?:images|tools))"
     R"(|(?:\b|_)(?:name|id|description|stop|url)\b~(?:too long|exceed|longer than))"},
    {context_too_long, in_text, not_429,
     R"(<INPUT>~(?:too long|too many tokens)|<INPUT>~(?:tokens?|length)\b~<EXCEEDS>)"
     R"(|<INPUT>~<EXCEEDS>~(?:tokens?|length|characters)\b|tokens~<EXCEEDS>~max\w* tokens|^too many tokens\.?$)"
     R"(|(?:reduce|shorten)~(?:length of the|your|the) <INPUT>|too many (?:input|prompt) tokens)"
     R"(|too many tokens:|total~tokens~<EXCEEDS>|token (?:limit|count)~exceed|exceed\w*~token limit)"
     R"(|<INPUT> (?:must have|tokens must be) (?:less|fewer) than)"},

    // Content.
    {auth, in_text, not_429,
     R"(<ACCOUNT>~<DISABLED>|<DISABLED>~(?:in|on) (?:this|your) <ACCOUNT>)"
     R"(|<ACCOUNT> (?:disabled|suspended|deactivated|banned|terminated))"
     R"(|(?:have|has|we) (?:\w+ly )?(?:disabled|suspended|deactivated|banned|terminated) (?:this|your) <ACCOUNT>)"},
    {content_blocked, in_text, not_429,
     R"(content[ _-]?(?:management|filter|polic|moderation|safety|exists risk))"
     R"(|(?:usage|safety|acceptable use) (?:polic|guidelines|system|filter|check)|flagged|responsible ?ai)"
     R"(|guardrail~(?:block|interven|violat|failed)|violat~(?:guardrail|polic|guidelines|rules|terms of))"
     R"(|prompt injection|jailbreak|prohibited[ _]content|high risk|safety reasons|recitation)"
     R"(|(?:inappropriate|sensitive|unsafe|harmful|nsfw) (?:content|information|words?)|new_sensitive)"
     R"(|(?:prompt|input|output|response|content) (?:was |is |got |has been )?(?:blocked|filtered))"
     R"(|blocked~(?:safety|moderation)|敏感|不安全|违规|内容审核|不合规)"},
    {auth, in_text, not_429, R"(<ACCOUNT>~(?:disabled|suspended|deactivated|banned|restricted|terminated))"},

    // Capacity.
    {overloaded, in_text, any_status,
     R"(overload|(?:at|no|over|of|insufficient|maximum|lack) capacity)"
     R"(|capacity (?:exceeded|constraints|limit|temporarily|reached)|high (?:demand|traffic|load|volume))"
     R"(|heavy (?:load|traffic)|\bbusy\b|saturated|not ready|queue (?:is )?full)"
     R"(|(?:not enough|insufficient)(?: \w+)? resources|worker~limit reached|too many connections)"
     R"(|^loading model|: loading model|(?:currently|still|is) (?:loading|starting|initializing)|warming up)"
     R"(|no (?:available )?slots?\b|繁忙|负载|过载|拥挤|访问量过大)"},

    // Access.
    {auth, in_text, any_status,
     R"((?:invalid|incorrect|missing|wrong|bad|expired|no|malformed) (?:x-|or \w+ |valid )?(?:api[ _-]?key)"
     R"(|credentials?|(?:access|auth\w*|bearer|api) token|authenticat))"
     R"(|(?:api[ _-]?key|credentials?|(?:access|auth\w*|bearer|security|oauth) token)~(?:invalid|not valid)"
     R"(|expired|revoked|disabled|leaked|not found|is missing|suspended))"
     R"(|(?:location|country|territory)~not (?:supported|available)|unsupported countr)"
     R"(|(?:unable to|could not|failed to) (?:locate|load|find|resolve)~credentials|permission \S+ denied)"
     R"(|\btoken (?:has |is )?expired|tenant~does not match)"
     R"(|only authorized for|key is not (?:scoped|authorized|allowed to use)|authentication ?(?:fail|error))"
     R"(|login fail|令牌.{0,12}(?:无效|过期|验证)|无效的.{0,6}(?:令牌|密钥)|鉴权失败|认证失败)"
     R"(|身份验证失败)"},
    {invalid_request, in_text, client_error,
     R"(endpoints found that (?:support|can handle))"
     R"(|<FEATURE>~<DENIED>|(?:not|no longer|doesnt) supports?~<FEATURE>|<FEATURE> is deprecated)"
     R"(|(?:previous[ _]response|item|file|conversation|container) (?:with )?id~not found)"
     R"(|invalid url|unknown (?:request )?url)"},
    {model_unavailable, in_text, not_429,
     R"(<MODEL>~(?:not (?:be )?found|(?:not|doesnt) exist|decommission|deprecated|retired|discontinued)"
     R"(|no longer|end of (?:its )?life|has been (?:removed|disabled|shut)))"
     R"(|(?:unknown|unsupported|no such|not a valid|unrecognized|(?:not|cannot|to) find(?: the)?) model\b)"
     R"(|invalid model(?:[:.,]|$| name| id| slug| specified| \S*[\d/-]))"
     R"(|no (?:allowed )?(?:endpoints|providers) (?:found|are)|no models? (?:is |are )?loaded)"
     R"(|模型.{0,60}(?:不存在|已下线|无可用渠道)|无可用渠道|no available channel|no healthy deployments)"
     R"(|模型.{0,60}不支持.{0,20}协议)"},
    {model_unavailable, in_text, client_error,
     R"(<MODEL>~(?:is invalid|<DENIED>)|(?:have|allowed to|unable to|verified to) (?:access|use)~<MODEL>)"
     R"(|(?:failed|unable) to load~<MODEL>|unexpected model name|^model: input should be [\w./-]+(?:,| or))"
     R"(|on-demand throughput isnt supported|not a chat model)"
     R"(|(?:choose|use|select|try) (?:an? )?(?:different|another) model|only supported in v1)"
     R"(|<MODEL> requires? an? (?:\w+ )?(?:subscription|plan)|model use case details|supported (?:api )?model names)"},

    // Rate limits and transient failures.
    {rate_limited, in_both, any_status,
     R"(rate[ _-]?limit|too many requests|throttl|requests? limit|限流|频率|频繁|并发|速率)"},
    {quota_exhausted, in_both, any_status,
     R"(insufficient quota|quota (?:has been |is )?(?:exceeded|exhausted)\.?$|(?:have|has) no quota)"},
    // Rate limit errors also suggest payment, so this rule comes after them.
    {quota_exhausted, in_text, any_status,
     R"((?:purchase|add|buy)(?: \w+){0,2} <MONEY>|recharge|top[ -]up|payment method|充值)"},
    {server_error, in_text, not_client_error,
     R"(upstream connect error.*(?:failure|termination|reset$)|no healthy upstream)"
     R"(|connection (?:refused|reset)|failed to connect)"},
    {server_error, in_both, any_status, R"(degraded function|upstream unavailable)"},
    {timeout, in_both, not_client_error,
     R"(timed[ -]?out|time[ -]?out|deadline (?:exceeded|expired)|took too long|超时)"},

};

// These apply only if no rule above does.
constexpr Rule broad_rules[] = {
    // Keywords, for a client error that no specific rule matches.
    {auth, in_both, client_error,
     R"(quota project|api[ _-]?key|authenticat|authorization|unauthori[sz]ed|operation not allowed)"},
    {quota_exhausted, in_text, client_error, R"(\b(?:quota|<MONEY>|billing)\b|额度|余额)"},
    {server_error, in_text, client_error,
     R"((?:internal|unexpected) (?:server )?error|try again later|crashed|\bterminated\b)"},

    // Generic codes, which apply only with an unspecific status.
    {rate_limited, in_codes, unspecific, R"(resource exhausted)"},
    {auth, in_both, unspecific,
     R"(authenticat|unauthori[sz]ed|permission (?:denied|error)|access denied|forbidden)"},
    {model_unavailable, in_codes, unspecific, R"(not found)"},
    {overloaded, in_both, unspecific, R"(service unavailable|^unavailable)"},
    {invalid_request, in_codes, unspecific,
     R"(invalid (?:request|argument|param|prompt|value|image)|bad request|validation)"},
    {invalid_request, in_text, unspecific,
     R"(^invalid (?:request|param|tool)|litellm\.(?:badrequest|unsupportedparams)error)"},
};

bool matches_status(StatusCondition condition, int status) {
  const bool is_client_error = status >= 400 && status < 500 && status != 408 && status != 429;
  switch (condition) {
    case not_429:
      return status != 429;
    case client_error:
      return is_client_error;
    case not_client_error:
      return !is_client_error && status != 429;
    case unspecific:
      return status < 400 || status == 500;
    case any_status:
      break;
  }
  return true;
}

RuleMatch classify_status(int status) {
  static const std::pair<RuleMatch, std::set<int>> status_rules[] = {
      {{auth}, {401, 403, 407}},
      {{quota_exhausted}, {402}},
      {{model_unavailable}, {404, 410}},
      {{timeout}, {408, 504, 522, 524}},
      {{context_too_long, SizeLimit::bytes}, {413}},
      {{rate_limited}, {429}},
      {{content_blocked}, {446, 451}},  // Portkey's guardrails use 446.
      {{overloaded}, {498, 503, 529}},
      {{server_error}, {409, 424, 499}},
  };
  for (const auto& [match, statuses] : status_rules) {
    if (statuses.contains(status)) {
      return match;
    }
  }
  if (status >= 300 && status < 400) {
    // tsugi follows no redirect, and a retry would get the same one.
    return {model_unavailable};
  }
  return {status >= 400 && status < 500 ? invalid_request : server_error};
}

std::optional<RuleMatch> match_table(std::span<const Rule> table,
                                     std::span<const std::unique_ptr<const RE2>> patterns, int status,
                                     std::string_view code_lines, std::string_view message_lines) {
  // Token limits in a payment error reflect only the remaining balance.
  for (std::size_t index = 0; index < patterns.size() && status != 402; ++index) {
    const Rule& rule = table[index];
    if (matches_status(rule.condition, status) &&
        ((rule.source != in_text && RE2::PartialMatch(to_re2_view(code_lines), *patterns[index])) ||
         (rule.source != in_codes && RE2::PartialMatch(to_re2_view(message_lines), *patterns[index])))) {
      return RuleMatch{rule.kind, rule.limit};
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<RuleMatch> match_specific_rules(int status, std::string_view code_lines,
                                              std::string_view message_lines) {
  static const auto patterns = compile_patterns(specific_rules, &Rule::pattern);
  return match_table(specific_rules, patterns, status, code_lines, message_lines);
}

RuleMatch match_rules(int status, std::string_view code_lines, std::string_view message_lines) {
  static const auto patterns = compile_patterns(broad_rules, &Rule::pattern);
  const auto cause = match_specific_rules(status, code_lines, message_lines);
  return cause ? *cause
               : match_table(broad_rules, patterns, status, code_lines, message_lines)
                     .value_or(classify_status(status));
}

}  // namespace tsugi::recovery
