// Record format: one line of fields, the headers in HTTP format, then the body.
#include "gateway/idempotency/job_record.hpp"

#include <fmt/format.h>

#include "core/text.hpp"

namespace tsugi::gateway {
namespace {

constexpr std::string_view job_format_version = "job/1";

enum JobRecordField : std::uint8_t {
  version_field,
  state_field,
  fingerprint_field,
  owner_field,
  lease_end_field,
  status_field,
  head_size_field,
  body_size_field,
  job_field_count
};

net::HeaderBlock parse_record_headers(std::string_view text) {
  net::HeaderBlock headers;
  for (const std::string_view line : split(text, '\n')) {
    const std::size_t colon = line.find(':');
    headers.add(line.substr(0, colon), trim(line.substr(colon + 1)));
  }
  return headers;
}

}  // namespace

std::string encode(const JobRecord& record) {
  const std::string_view headers = record.head.headers.get_text();
  return fmt::format("{} {} {} {} {} {} {} {}\n{}{}", job_format_version, name(record.state),
                     record.fingerprint, record.owner, record.lease_end.time_since_epoch().count(),
                     record.head.status, headers.size(), record.body.size(), headers, record.body);
}

std::optional<JobRecord> decode_job_record(std::string_view bytes) {
  const std::size_t line_end = bytes.find('\n');
  const auto fields = split(bytes.substr(0, line_end), ' ');
  if (line_end == std::string_view::npos || fields.size() != job_field_count ||
      fields[version_field] != job_format_version) {
    return std::nullopt;
  }
  const auto parse_field = [&fields](JobRecordField field) {
    return parse_integer(fields[field]).value_or(-1);
  };
  const std::string_view rest = bytes.substr(line_end + 1);
  const auto state = from_name<JobState>(fields[state_field]);
  const auto head_size = static_cast<std::size_t>(parse_field(head_size_field));
  if (!state || parse_field(lease_end_field) < 0 || parse_field(status_field) < 0 ||
      head_size > rest.size() ||
      static_cast<std::size_t>(parse_field(body_size_field)) != rest.size() - head_size) {
    return std::nullopt;
  }
  return JobRecord{
      .state = *state,
      .fingerprint = std::string(fields[fingerprint_field]),
      .owner = std::string(fields[owner_field]),
      .lease_end = WallTime{WallTime::duration{parse_field(lease_end_field)}},
      .head = {static_cast<int>(parse_field(status_field)), parse_record_headers(rest.substr(0, head_size))},
      .body = std::string(rest.substr(head_size))};
}

}  // namespace tsugi::gateway
