#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/failure.hpp"
#include "core/repair.hpp"
#include "core/usage.hpp"

namespace tsugi {

/// Ids increase with time, so ledger inserts are appends and a date range is an id range.
struct RequestId {
  /// Microseconds since 1970, made unique within the process.
  std::int64_t sequence = 0;
  /// Random per process, to distinguish nodes.
  std::uint16_t node = 0;

  static RequestId generate();
  static std::optional<RequestId> parse(std::string_view text);

  auto operator<=>(const RequestId&) const = default;
};

/// "req_" and 20 hex digits.
std::string to_string(RequestId id);

enum class CallKind : std::uint8_t { generation, summary, token_count, embedding, native_compaction };

constexpr auto get_names(CallKind /*tag*/) {
  return make_names("generation", "summary", "token_count", "embedding", "native_compaction");
}

/// How a request ended.
enum class Ending : std::uint8_t {
  answered,
  /// Delivered with a provider stop reason that marks it as incomplete.
  truncated,
  failed,
  client_disconnected,
  /// The spend stop denied the upstream call.
  blocked,
};

constexpr auto get_names(Ending /*tag*/) {
  return make_names("answered", "cut_short", "failed", "client_left", "blocked");
}

/// A ledger row: one upstream call and the decision after it. Contains no API key and no prompt.
struct AttemptRecord {
  RequestId request;
  /// 1-based.
  int attempt_number = 1;
  /// The request that a summary call was made for.
  std::optional<RequestId> parent;
  CallKind kind = CallKind::generation;
  WallTime start_time;
  std::string session;
  /// The name of the caller's client key.
  std::string client_key;
  /// The 1-based opening slot that this call used.
  int opening_slot = 0;
  std::string requested_model;
  /// Empty in a row that records a call that was not made.
  std::string used_model;
  /// `Deployment::name`, if that model is a pool.
  std::string deployment;
  /// The provider's HTTP status; 0 if there was no response.
  int status = 0;
  /// Absent if the client disconnected during the attempt.
  std::optional<FailureClass> outcome;
  /// Exactly one of `repair` and `ending` is set.
  std::optional<Repair> repair;
  std::optional<Ending> ending;
  std::string reason;
  /// The delay after this attempt.
  Duration wait{};
  Duration latency{};
  /// The size of the input that was sent, whether or not it was billed.
  Tokens sent_tokens;
  bool is_sent_estimated = false;
  Usage billed_usage;
  bool is_billed_estimated = false;
  /// Absent if the model has no price.
  std::optional<Money> cost;
  /// True if a successful first attempt would have avoided `cost`.
  bool is_repair_cost = false;
  /// The caller's W3C `traceparent`, if it sent a valid one.
  std::string traceparent;

  bool has_exact_input() const { return !is_sent_estimated && sent_tokens > Tokens{}; }
};

}  // namespace tsugi
