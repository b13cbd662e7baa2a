#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include "cli/commands.hpp"
#include "cli/text_table.hpp"
#include "config/load.hpp"
#include "core/text.hpp"
#include "dialect/reply_reader.hpp"
#include "gateway/gateway.hpp"
#include "recovery/classify.hpp"
#include "sim/demo_cases.hpp"
#include "sim/mock_provider.hpp"
#include "store/ledger/ledger_reader.hpp"

namespace tsugi::cli {
namespace {

using sim::DemoCase;
using sim::LocalResponse;

class TemporaryDirectory {
 public:
  TemporaryDirectory() {
    std::string pattern = (std::filesystem::temp_directory_path() / "tsugi-demo-XXXXXX").string();
    if (::mkdtemp(pattern.data()) == nullptr) {
      throw std::system_error(errno, std::generic_category(), "cannot create " + pattern);
    }
    path_ = pattern;
  }
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& get_path() const { return path_; }

 private:
  std::filesystem::path path_;
};

struct RunningMock {
  sim::MockProvider provider{sim::make_demo_script()};
  net::Server server{{.host = "127.0.0.1"}, provider};
};

struct DemoResult {
  const DemoCase* demo;
  LocalResponse direct;
  LocalResponse repaired;
  std::vector<AttemptRecord> rows;
};

std::vector<DemoResult> run_demo_cases() {
  // Two mocks with the same script, so that a direct call does not consume the gateway's faults.
  const RunningMock direct;
  const RunningMock upstream;
  const TemporaryDirectory directory;
  const auto empty_environment = [](const std::string&) { return std::optional<std::string>{}; };
  const auto settings = config::parse_settings(sim::make_demo_settings(upstream.server.get_port()),
                                               directory.get_path(), empty_environment);

  std::vector<DemoResult> results;
  gateway::Gateway gateway(settings);
  for (const DemoCase& demo : sim::get_demo_cases()) {
    const sim::LocalRequest request = sim::make_demo_request(demo);
    for (int call = 0; call < demo.warm_up_calls; ++call) {
      sim::send_local_request(direct.server.get_port(), request);
      sim::send_local_request(gateway.get_port(), request);
    }
    sim::LocalRequest direct_request = request;
    direct_request.timeout = demo.timeout;
    results.push_back({.demo = &demo,
                       .direct = sim::send_local_request(direct.server.get_port(), direct_request),
                       .repaired = sim::send_local_request(gateway.get_port(), request)});
  }
  gateway.shutdown();

  store::LedgerReader ledger(settings->store.path);
  for (DemoResult& result : results) {
    if (const auto request = RequestId::parse(result.repaired.get_header("x-tsugi-request-id"))) {
      result.rows = ledger.read_attempts(*request);
    }
  }
  return results;
}

FailureClass classify_local_response(const LocalResponse& response, const DemoCase& demo) {
  if (response.error != net::CallError::none) {
    return demo.streamed ? FailureClass::stream_broken : FailureClass::server_error;
  }
  return recovery::classify_response(recovery::ErrorClassifier{}, demo.dialect, response.status, {},
                                     response.body)
      .kind;
}

dialect::Reply decode_local_reply(const LocalResponse& response, Dialect dialect) {
  const dialect::DialectCodec& codec = dialect::get_codec(dialect);
  return dialect::is_event_stream(response.body) ? dialect::read_stream(codec, response.body)
                                                 : dialect::parse_reply(codec, response.body);
}

std::string quote_error_message(std::string_view body) {
  constexpr std::size_t max_length = 76;
  const std::string message = recovery::extract_error_message(body);
  return fmt::format("\"{}{}\"", escape_for_terminal(get_utf8_prefix(message, max_length)),
                     message.size() > max_length ? "..." : "");
}

std::string format_demo_line(const LocalResponse& response, const DemoCase& demo) {
  if (response.error != net::CallError::none) {
    return fmt::format("the response is incomplete ({})", name(response.error));
  }
  if (!recovery::is_success(response.status)) {
    return fmt::format("{} {}", response.status, quote_error_message(response.body));
  }
  const dialect::Reply reply = decode_local_reply(response, demo.dialect);
  if (!reply.error.empty()) {
    return fmt::format("{}, then the error event {}", response.status, quote_error_message(reply.error));
  }
  const auto calls = std::ranges::count(reply.blocks, dialect::BlockKind::tool_call, &dialect::Block::kind);
  if (!reply.stop) {
    return fmt::format("{}, a stream that ends {}", response.status,
                       calls > 0 ? "inside a tool call" : "with no stop reason");
  }
  return fmt::format("{}, a {} {} of {} tokens{}", response.status,
                     reply.stop == dialect::StopReason::max_tokens ? "truncated" : "complete",
                     demo.streamed ? "stream" : "answer", to_string(reply.usage.value_or(Usage{}).output),
                     calls > 0 ? fmt::format("; tool calls: {}", calls) : "");
}

std::string format_demo_line(const AttemptRecord& row) {
  const std::string outcome{row.outcome ? name(*row.outcome) : "cancelled"};
  const std::string summary = row.kind == CallKind::summary
                                  ? fmt::format("{}, read {} tokens", outcome, to_string(row.sent_tokens))
                                  : outcome;
  const std::string upstream =
      row.deployment.empty() ? row.used_model : fmt::format("{} ({})", row.used_model, row.deployment);
  return fmt::format("{}: {}{}{}", upstream, summary, row.reason.empty() ? "" : " -> ",
                     escape_for_terminal(row.reason));
}

/// True if `reply` equals the provider's output without faults.
bool is_expected_reply(const dialect::Reply& reply, const DemoCase& demo) {
  const sim::MockModelConfig model_config = sim::make_demo_script().get_model_config(demo.model);
  std::string arguments;
  for (const dialect::Block& block : reply.blocks) {
    arguments += block.kind == dialect::BlockKind::tool_call ? dialect::decode_arguments(block) : "";
  }
  return reply.get_text() == sim::make_synthetic_text(demo.offers_tool ? model_config.preamble_tokens
                                                                       : model_config.answer_tokens) &&
         arguments == (demo.offers_tool ? sim::make_synthetic_arguments() : "");
}

/// Returns empty if `result` matches the case's expectations.
std::string_view find_mismatch(const DemoResult& result) {
  const DemoCase& demo = *result.demo;
  if (classify_local_response(result.direct, demo) != demo.failure) {
    return "the direct call did not have the expected failure class";
  }
  if (classify_local_response(result.repaired, demo) != (demo.repair ? FailureClass::ok : demo.failure)) {
    return "the client got a different result";
  }
  if (demo.repair && !is_expected_reply(decode_local_reply(result.repaired, demo.dialect), demo)) {
    return "the answer differs from the provider's complete reply";
  }
  if (std::ranges::count(result.rows, CallKind::generation, &AttemptRecord::kind) != demo.attempts ||
      (demo.repair && std::ranges::count(result.rows, demo.repair, &AttemptRecord::repair) == 0)) {
    return "the ledger has different attempts";
  }
  const RepairSet repairs =
      RepairSet::parse(result.repaired.get_header("x-tsugi-repairs")).value_or(RepairSet{});
  if (demo.repair && !demo.mid_stream ? !repairs.has(*demo.repair) : !repairs.empty()) {
    return "the repairs are not the expected ones";
  }
  if (parse_integer(result.repaired.get_header("x-tsugi-attempts")) !=
      (demo.mid_stream ? 1 : demo.attempts)) {
    return "the header has a different number of attempts";
  }
  if (result.repaired.get_header("x-tsugi-model") != (demo.served_by.empty() ? demo.model : demo.served_by)) {
    return "a different model served the request";
  }
  return {};
}

void print_demo_result(int number, const DemoResult& result) {
  fmt::print("{}. {}\n   direct  {}\n", number, result.demo->title,
             format_demo_line(result.direct, *result.demo));
  for (const AttemptRecord& row : result.rows) {
    fmt::print("   {:<6}  {}\n", &row == result.rows.data() ? "tsugi" : "", format_demo_line(row));
  }
  fmt::print("   client  {}\n", format_demo_line(result.repaired, *result.demo));
  // A stream's headers are sent with its first chunk, so they cannot report later repairs.
  if (!result.demo->mid_stream) {
    const std::string repairs = result.repaired.get_header("x-tsugi-repairs");
    fmt::print("           attempts: {}; repairs: {}; model: {}\n",
               result.repaired.get_header("x-tsugi-attempts"), repairs.empty() ? "none" : repairs,
               result.repaired.get_header("x-tsugi-model"));
  }
}

}  // namespace

int run_command(const DemoOptions& options) {
  // Log lines would interleave with the printed ledger rows.
  spdlog::set_level(spdlog::level::err);
  if (options.ui) {
    const TemporaryDirectory directory;
    run_live_demo(directory.get_path());
    return exit_ok;
  }
  fmt::print(
      "Each request goes to a faulty mock provider twice: direct, and then through tsugi.\n"
      "These are real HTTP calls on loopback. The first wait is 100ms here, and 1s by default.\n"
      "The minimum hedge delay is 300ms here, and 2s by default.\n\n");
  int case_count = 0;
  int mismatch_count = 0;
  for (const DemoResult& result : run_demo_cases()) {
    print_demo_result(++case_count, result);
    if (const std::string_view mismatch = find_mismatch(result); !mismatch.empty()) {
      fmt::print("   NOT AS EXPECTED: {}\n", mismatch);
      ++mismatch_count;
    }
    fmt::print("\n");
  }
  fmt::print("{} of {} cases went as expected. Next: `tsugi serve`, or `tsugi simulate overflow`.\n",
             case_count - mismatch_count, case_count);
  return mismatch_count == 0 ? exit_ok : exit_failed;
}

}  // namespace tsugi::cli
