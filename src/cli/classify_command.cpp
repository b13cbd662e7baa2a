#include <cerrno>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <system_error>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/commands.hpp"
#include "config/load.hpp"
#include "core/text.hpp"
#include "json/writer.hpp"
#include "recovery/classify.hpp"

namespace tsugi::cli {
namespace {

/// Returns a string's content, an empty string for null, or any other value as JSON.
std::string get_content_text(json::Value value) {
  return !value || value.is_string() ? value.get_string() : std::string(value.get_raw());
}

/// Throws `UsageError` if `line` is not a recorded response.
Failure classify_line(const recovery::ErrorClassifier& classifier, std::string_view line) {
  const json::Document document(line);
  const json::Value root = document.get_root();
  if (!root.is_object()) {
    throw UsageError(fmt::format("not a JSON object{}{}", root.exists() ? "" : ": ", document.get_error()));
  }
  const auto dialect = from_name<Dialect>(root["dialect"].get_string());
  if (!dialect) {
    throw UsageError(fmt::format("\"dialect\" must be one of {}", fmt::join(get_names(Dialect{}), ", ")));
  }
  const std::int64_t status = parse_integer(get_content_text(root["status"])).value_or(0);
  if (status < 100 || status > 999) {
    throw UsageError("\"status\" must be an HTTP status, such as 429");
  }
  if (root["headers"] && !root["headers"].is_object()) {
    throw UsageError("\"headers\" must be an object");
  }
  std::vector<std::pair<std::string, std::string>> fields;
  for (const json::Value header : root["headers"]) {
    // Many recorders store a list of values per header name.
    const std::string value = get_content_text(header.is_array() ? header.at(0) : header);
    fields.emplace_back(to_lower(json::unescape(header.get_key())), trim(value));
  }
  std::vector<Header> headers;
  headers.reserve(fields.size());
  for (const auto& [field, value] : fields) {
    headers.push_back({.name = field, .value = value});
  }
  return recovery::classify_response(classifier, *dialect, static_cast<int>(status), headers,
                                     get_content_text(root["body"]));
}

void write_failure(json::Writer& out, const Failure& failure) {
  out.add_member("class", name(failure.kind));
  if (failure.retry_after) {
    out.add_member("retry_after_ms", failure.retry_after->count());
  }
  out.add_member_if("window", failure.context_window)
      .add_member_if("input_tokens", failure.input_tokens)
      .add_member_if("output_limit", failure.output_limit);
}

int classify_lines(const recovery::ErrorClassifier& classifier, std::istream& input) {
  int exit_code = exit_ok;
  std::string line;
  for (std::size_t line_number = 1; std::getline(input, line); ++line_number) {
    const std::string_view text = trim(strip_bom(line));
    if (text.empty()) {
      continue;
    }
    std::string result;
    json::Writer out(result);
    out.begin_object();
    try {
      write_failure(out, classify_line(classifier, text));
    } catch (const UsageError& error) {
      out.add_member("error", error.what()).add_member("line", line_number);
      fmt::print(stderr, "tsugi: line {}: {}\n", line_number, error.what());
      exit_code = exit_bad_input;
    }
    out.end_object();
    fmt::print("{}\n", result);
    // A program reading from a pipe may wait for each result.
    std::fflush(stdout);
  }
  return exit_code;
}

}  // namespace

int run_command(const ClassifyOptions& options) {
  const auto rules =
      options.config.empty()
          ? std::vector<ClassifierRule>{}
          : config::load_settings_without_secrets(options.config, config::get_process_env)->rules;
  const recovery::ErrorClassifier classifier(rules);
  const bool use_stdin = options.input.empty() || options.input == "-";
  // When synchronized with stdio, `cin` reads one byte at a time.
  std::ios::sync_with_stdio(false);
  std::ifstream file;
  if (!use_stdin) {
    file.open(options.input);
  }
  std::istream& input = use_stdin ? std::cin : file;
  const int exit_code = classify_lines(classifier, input);
  if (!input.eof()) {
    throw UsageError(fmt::format("{}: cannot be read: {}",
                                 use_stdin ? "standard input" : options.input.string(),
                                 std::generic_category().message(errno)));
  }
  return exit_code;
}

}  // namespace tsugi::cli
