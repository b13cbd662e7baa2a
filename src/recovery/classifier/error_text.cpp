#include "recovery/classifier/error_text.hpp"

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <initializer_list>
#include <utility>

#include <re2/re2.h>

#include "core/text.hpp"
#include "json/document.hpp"
#include "recovery/classifier/embedded_object.hpp"
#include "recovery/classifier/pattern_compiler.hpp"

namespace tsugi::recovery {
namespace {

constexpr std::size_t max_parsed_bytes = std::size_t{8} << 20;
constexpr std::size_t max_string_bytes = std::size_t{32} << 10;
constexpr std::size_t max_line_bytes = 2048;
constexpr std::size_t max_text_bytes = 8192;
constexpr std::size_t max_code_bytes = 100;
constexpr std::size_t max_title_bytes = 200;
constexpr int max_nesting_depth = 12;
constexpr int max_embedded_objects = 64;
constexpr int max_parsed_values = 2000;

bool is_one_of(std::string_view key, std::initializer_list<std::string_view> keys) {
  return std::ranges::find(keys, key) != keys.end();
}

// Only the keys below are read, which excludes echoed data such as `input` and `failed_generation`.
bool is_message_key(std::string_view key) {
  return is_one_of(key, {"message", "msg", "error", "errors", "detail", "details", "raw", "errormessage",
                         "errormsg", "errmsg", "errordescription", "statusmsg", "title", "cause", "body",
                         "originalmessage", "responsebody"});
}

bool is_code_key(std::string_view key) {
  return is_one_of(key, {"code", "type", "status", "reason", "errortype", "errorcode", "statuscode",
                         "httpstatus", "blockreason", "nativefinishreason", "quotaid", "quotalimit", "name",
                         "providercode", "originalstatuscode"});
}

bool is_numeric_key(std::string_view key) {
  return is_one_of(key, {"nctx", "nprompttokens", "retryafter", "retryafterms", "retryafterseconds",
                         "retrydelay", "resetsinseconds", "quotaresetdelay", "resetseconds"});
}

bool is_error_key(std::string_view key) {
  return is_message_key(key) || key.ends_with("exception") || key.ends_with("error") ||
         is_one_of(key, {"response", "choices", "metadata", "availability", "violations", "baseresp",
                         "promptfeedback", "xgroq", "data", "statusdetails", "headers"});
}

/// Maps `retry_after`, `retryAfter` and `Retry-After` to the same key.
std::string normalize_key(json::Value member) {
  std::string key = to_lower(member.get_key().bytes.substr(0, max_code_bytes));
  std::erase_if(key, [](unsigned char c) { return std::isalnum(c) == 0; });
  return key;
}

std::string get_bounded_text(json::Value value) {
  return value.is_string() ? json::unescape({get_utf8_prefix(value.get_escaped().bytes, max_string_bytes)})
                           : std::string{value.get_raw().substr(0, max_code_bytes)};
}

void add_line(std::string& lines, std::string_view line) {
  if (line.empty() || lines.size() >= max_text_bytes) {
    return;
  }
  // A stack trace has its cause at the end.
  if (line.size() > max_line_bytes) {
    lines.append(get_utf8_prefix(line, max_line_bytes / 2)).append("\n");
    line = get_utf8_suffix(line, max_line_bytes / 2);
  }
  lines.append(line).append("\n");
}

/// Returns the request field that `error` refers to: OpenAI's `param`, or the end of pydantic's `loc`.
std::string get_error_field(json::Value error) {
  json::Value field_name = error["param"];
  for (const json::Value segment : error["loc"]) {
    field_name = segment.is_string() ? segment : field_name;
  }
  return field_name.is_string() ? get_bounded_text(field_name) : std::string{};
}

/// Truncates `text` where a validator starts to print the rejected value.
std::string_view strip_echo(std::string_view text) {
  static const RE2 echo{R"((input_value=|['"](?:input|failed_generation|flagged_input)\\*['"]: ?))",
                        RE2::Latin1};
  re2::StringPiece match;
  return RE2::PartialMatch(to_re2_view(text), echo, &match)
             ? text.substr(0, static_cast<std::size_t>(match.data() - text.data()))
             : text;
}

bool is_html(std::string_view text) {
  static const RE2 tag{R"((?i)^<(?:!doctype|!--|html|head|body|h1|title|\?xml))", RE2::Latin1};
  return RE2::PartialMatch(to_re2_view(text), tag);
}

/// Returns the title or first heading. The remaining boilerplate would match many rules.
std::string extract_html_title(std::string_view html) {
  static const RE2 title_pattern{R"((?i)<(?:title|h1|h2|message)\b[^>]*>\s*([^<\s][^<]*))", RE2::Latin1};
  static const RE2 whitespace{R"([\x00-\x20\x7f]+)", RE2::Latin1};
  std::string line = "The provider sent an HTML error page";
  RE2::PartialMatch(to_re2_view(html), title_pattern, &line);
  RE2::GlobalReplace(&line, whitespace, " ");
  return std::string{trim(get_utf8_prefix(line, max_title_bytes))};
}

/// The status of the innermost error in a chain of Python exception names, as LiteLLM and boto3 print
/// them. Removes the outer names from `message`.
std::optional<int> find_exception_status(std::string_view& message) {
  static const RE2 exception_name{
      R"(((?:(?:litellm|openai|anthropic)\.(?:exceptions\.)?|error occurred \()(\w+)[:)] ))", RE2::Latin1};
  static constexpr auto statuses = std::to_array<std::pair<std::string_view, int>>({
      {"BadRequestError", 400},
      {"ValidationException", 400},
      {"UnsupportedParamsError", 400},
      {"ContextWindowExceededError", 400},
      {"AuthenticationError", 401},
      {"PermissionDeniedError", 403},
      {"NotFoundError", 404},
      {"Timeout", 408},
      {"UnprocessableEntityError", 422},
      {"RateLimitError", 429},
      {"InternalServerError", 500},
      {"ServiceUnavailableError", 503},
  });
  re2::StringPiece remaining = to_re2_view(message);
  std::optional<int> status;
  re2::StringPiece match;
  std::string name;
  for (int count = 0; RE2::FindAndConsume(&remaining, exception_name, &match, &name); ++count) {
    if (const auto* row = std::ranges::find(statuses, name, &std::pair<std::string_view, int>::first);
        row != statuses.end()) {
      status = row->second;
      message = count > 0 ? std::string_view{match.data(), message.end()} : message;
    }
  }
  return status;
}

/// The status that an SDK printed before the body of the error that it received.
std::optional<int> find_printed_status(std::string_view message) {
  static const RE2 printed{R"((?i)(?:error code|status code|status|http)[:= ]+([45]\d\d)\W*(?:body\W*)?\{)",
                           RE2::Latin1};
  int status = 0;
  return RE2::PartialMatch(to_re2_view(message), printed, &status) ? std::optional{status} : std::nullopt;
}

class ErrorBodyParser {
 public:
  ErrorText read(std::string_view body) && {
    body = trim(strip_bom(body));
    // A larger body is mostly echoed input, and the error is at its start.
    if (body.size() > max_parsed_bytes || !read_json(body, {})) {
      read_message(get_utf8_prefix(body, max_string_bytes), {});
    }
    return std::move(text_);
  }

 private:
  struct ParseContext {
    int depth = 0;
    /// Number of messages that enclose this one.
    int wrapper_count = 0;
    /// Takes precedence over other messages with the same `wrapper_count`.
    bool is_primary = false;
    std::string_view field_name;
  };

  bool read_json(std::string_view source, ParseContext context) {
    const json::Document document{source, {.depth = max_nesting_depth}};
    read_container(document.get_root(), context);
    return document.get_root().exists();
  }

  void read_container(json::Value container, ParseContext context) {
    if (++context.depth > max_nesting_depth) {
      return;
    }
    const std::string field_name = container.is_object() ? get_error_field(container) : std::string{};
    context.field_name = field_name;
    // If these keys exist, `message` is model output and `metadata` is caller data.
    const bool is_reply = container["finish_reason"].exists() || container["output"].exists() ||
                          container["object"] == "response" || container["message"]["role"].exists();
    for (const json::Value child : container) {
      if (--remaining_values_ < 0) {
        return;
      }
      const std::string key = container.is_array() ? "errors" : normalize_key(child);
      if (child && !(is_reply && is_one_of(key, {"message", "metadata"}))) {
        read_member(key, child, context);
      }
    }
  }

  void read_member(const std::string& key, json::Value value, ParseContext context) {
    if (value.is_object() || value.is_array()) {
      if (key.ends_with("exception")) {
        add_line(text_.codes, value.get_key().bytes.substr(0, max_code_bytes));
      }
      if (is_error_key(key)) {
        read_container(value, context);
      }
    } else if (is_numeric_key(key)) {
      add_line(text_.fields, key + "=" + get_bounded_text(value));
    } else if (is_code_key(key)) {
      read_code(get_bounded_text(value), context);
    } else if (is_message_key(key) && value.is_string() && text_.messages.size() < max_text_bytes) {
      context.is_primary = is_one_of(key, {"message", "msg", "detail", "raw"});
      context.wrapper_count += key == "raw" ? 1 : 0;
      read_message(get_bounded_text(value), context);
    }
  }

  void read_code(std::string_view code, ParseContext context) {
    if (const auto number = parse_integer(code); number && *number >= 400 && *number <= 599) {
      (context.wrapper_count > 0 ? text_.wrapped_status : text_.stated_status) = static_cast<int>(*number);
      return;
    }
    if (context.wrapper_count > 0 && (code == "invalid_request_error" || code == "authentication_error")) {
      text_.wrapped_type_status = code == "authentication_error" ? 401 : 400;
    }
    add_line(text_.codes, get_utf8_prefix(code, max_code_bytes));
    add_to_layer(context.wrapper_count == 0 ? text_.outermost_codes : text_.innermost_codes,
                 get_utf8_prefix(code, max_code_bytes), context);
    if (contains(code, " ")) {
      add_line(text_.messages, code);
    }
  }

  void read_message(std::string_view message, ParseContext context) {
    message = trim(message);
    if (message.empty()) {
      return;
    }
    const std::string plain_text = is_html(message) ? extract_html_title(message) : std::string{message};
    const std::string prefix = context.field_name.empty() ? "" : std::string{context.field_name} + ": ";
    if (const int rank = (context.wrapper_count * 2) + (context.is_primary ? 1 : 0); rank > message_rank_) {
      message_rank_ = rank;
      text_.message = get_utf8_prefix(
          contains(plain_text, context.field_name) ? plain_text : prefix + plain_text, max_line_bytes);
    }
    const auto printed_status = find_printed_status(plain_text);
    std::string_view innermost = plain_text;
    const auto exception_status = find_exception_status(innermost);
    if (printed_status || exception_status) {
      text_.wrapped_status = printed_status ? printed_status : exception_status;
    }
    const std::string line = prefix + read_embedded_objects(innermost, context);
    add_line(text_.messages, line);
    if (context.wrapper_count > 0) {
      add_to_layer(text_.innermost_messages, line, context);
    }
  }

  /// Adds `line` to `lines` unless a deeper layer has been read. A deeper `context` replaces that layer.
  void add_to_layer(std::string& lines, std::string_view line, ParseContext context) {
    if (context.wrapper_count > max_wrappers_) {
      max_wrappers_ = context.wrapper_count;
      text_.innermost_messages.clear();
      text_.innermost_codes.clear();
    }
    if (context.wrapper_count == max_wrappers_ || context.wrapper_count == 0) {
      add_line(lines, line);
    }
  }

  /// Returns the text of `message` outside the embedded objects.
  std::string read_embedded_objects(std::string_view message, ParseContext context) {
    const ParseContext nested_context{
        .depth = context.depth, .wrapper_count = context.wrapper_count + 1, .field_name = {}};
    std::string outer_text;
    while (--remaining_objects_ >= 0) {
      const auto embedded = find_embedded_object(message);
      if (!embedded || strip_echo(embedded->prefix) != embedded->prefix ||
          !read_json(embedded->json, nested_context)) {
        break;
      }
      outer_text += embedded->prefix;
      message = embedded->suffix;
    }
    return outer_text.append(strip_echo(message));
  }

  ErrorText text_;
  int message_rank_ = -1;
  int max_wrappers_ = 0;
  int remaining_values_ = max_parsed_values;
  int remaining_objects_ = max_embedded_objects;
};

}  // namespace

ErrorText parse_error_text(std::string_view body) {
  return ErrorBodyParser{}.read(body);
}

}  // namespace tsugi::recovery
