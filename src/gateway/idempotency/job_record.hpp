#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/enum_names.hpp"
#include "core/units.hpp"
#include "net/header_block.hpp"

namespace tsugi::gateway {

inline constexpr std::size_t max_stored_reply = std::size_t{8} << 20;

enum class JobState : std::uint8_t { running, answered, reply_not_stored, outcome_unknown };

constexpr auto get_names(JobState) {
  return make_names("running", "answered", "answer_not_kept", "outcome_unknown");
}

struct ResponseHead {
  /// 0 until the response has begun.
  int status = 0;
  net::HeaderBlock headers;
};

/// The value stored under an idempotency key.
struct JobRecord {
  JobState state = JobState::running;
  /// Hash of the route and the body.
  std::string fingerprint;
  /// Unique id of the run.
  std::string owner;
  /// A job still `running` after this time is on a failed node.
  WallTime lease_end;
  ResponseHead head;
  std::string body;
};

std::string encode(const JobRecord& record);
/// Absent if `bytes` is corrupt or has another format version.
std::optional<JobRecord> decode_job_record(std::string_view bytes);

}  // namespace tsugi::gateway
