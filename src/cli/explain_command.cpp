#include <algorithm>

#include <fmt/format.h>

#include "cli/ledger_view.hpp"
#include "cli/model_cells.hpp"
#include "cli/text_table.hpp"
#include "core/text.hpp"
#include "store/ledger/ledger_reader.hpp"

namespace tsugi::cli {
namespace {

std::string format_attempt_model(const AttemptRecord& attempt) {
  if (attempt.used_model.empty()) {
    return "(not sent)";
  }
  const std::string model = format_model_label(attempt.used_model, attempt.deployment);
  return attempt.opening_slot > 0 ? fmt::format("{} (opening slot {})", model, attempt.opening_slot) : model;
}

std::string format_attempt_table(RequestId request, const std::vector<AttemptRecord>& attempts) {
  using enum TextTable::Align;
  TextTable table({{"step"},
                   {"model"},
                   {"status"},
                   {"class"},
                   {"took", right},
                   {"submitted", right},
                   {"billed in/out", right},
                   {"cost", right},
                   {"then"},
                   {"reason"}});
  for (const AttemptRecord& attempt : attempts) {
    const UsageTotals usage(attempt);
    table.add_row({attempt.request == request ? std::to_string(attempt.attempt_number)
                                              : std::string(name(attempt.kind)),
                   format_attempt_model(attempt), attempt.status != 0 ? std::to_string(attempt.status) : "-",
                   std::string(get_class_label(attempt)), to_string(attempt.latency),
                   usage.format_submitted(), usage.format_billed_input() + "/" + usage.format_billed_output(),
                   usage.format_cost(), format_next_action(attempt), attempt.reason});
  }
  return table.str();
}

void print_request_history(RequestId request, const std::vector<AttemptRecord>& attempts) {
  UsageTotals total;
  Duration total_wait{};
  std::string_view ending = "no ending recorded";
  for (const AttemptRecord& attempt : attempts) {
    total += UsageTotals(attempt);
    total_wait += attempt.wait;
    if (attempt.request == request && attempt.ending) {
      ending = name(*attempt.ending);
    }
  }
  const AttemptRecord& first = attempts.front();
  fmt::print("{} asked for {} at {}: {}\n", to_string(request), escape_for_terminal(first.requested_model),
             format_utc_time(first.start_time), ending);
  if (!first.client_key.empty()) {
    fmt::print("Client key: {}\n", escape_for_terminal(first.client_key));
  }
  if (!first.session.empty()) {
    fmt::print("Session: {}\n", escape_for_terminal(first.session));
  }
  if (first.parent && first.parent != request) {
    fmt::print("A summary call for {}\n", to_string(*first.parent));
  }
  fmt::print("\n{}\n", format_attempt_table(request, attempts));
  fmt::print("Waited {}. Tokens: {} submitted; {} in and {} out billed. Cost: {}, of which repairs {}.\n{}",
             to_string(total_wait), total.format_submitted(), total.format_billed_input(),
             total.format_billed_output(), total.format_cost(), total.format_repair_cost(),
             total.format_legend());
  if (std::ranges::any_of(attempts,
                          [](const AttemptRecord& attempt) { return attempt.repair == Repair::hedge; })) {
    fmt::print("A step marked hedge ran concurrently with another attempt, and its result was not used.\n");
  }
}

}  // namespace

int run_command(const ExplainOptions& options) {
  const auto request = RequestId::parse(trim(options.id));
  if (!request) {
    throw UsageError(fmt::format("\"{}\" is not a request id, which is req_ and 20 hex digits", options.id));
  }
  const std::vector<AttemptRecord> attempts =
      store::LedgerReader(find_ledgers(options.location).paths).read_attempts(*request);
  if (attempts.empty()) {
    fmt::print(stderr, "tsugi: the ledger has no request {}; --store adds another node's file\n",
               to_string(*request));
    return exit_not_found;
  }
  if (options.json) {
    for (const AttemptRecord& attempt : attempts) {
      print_json_line(make_export_record(attempt));
    }
  } else {
    print_request_history(*request, attempts);
  }
  return exit_ok;
}

}  // namespace tsugi::cli
