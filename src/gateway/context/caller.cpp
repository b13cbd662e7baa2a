#include "gateway/context/caller.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "core/text.hpp"

namespace tsugi::gateway {
namespace {

constexpr std::size_t max_id_size = 256;

/// Session id headers by priority: tsugi's, Claude Code's (shared by its sub-agents), Codex's in both
/// spellings, and opencode's.
constexpr auto session_headers = make_names("x-session-id", "x-claude-code-session-id", "session-id",
                                            "session_id", "thread-id", "thread_id", "x-session-affinity");

dialect::ApiError make_header_error(std::string_view name, std::string_view expected) {
  return {
      .status = 400, .code = "invalid_header", .message = fmt::format("`{}` must be {}.", name, expected)};
}

dialect::ApiError make_header_size_error(std::string_view name) {
  return make_header_error(name, fmt::format("at most {} bytes", max_id_size));
}

Header find_session_header(Headers headers) {
  Header match;
  const auto* best = session_headers.end();
  for (const Header& header : headers) {
    const auto* rank = std::find(session_headers.begin(), best, header.name);
    if (rank != best && !header.value.empty()) {
      best = rank;
      match = header;
    }
  }
  return match;
}

/// Returns the four fields of a W3C `traceparent`, or empty if invalid. Later versions may add fields.
std::string_view parse_traceparent(std::string_view value) {
  constexpr std::string_view pattern = "xx-xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx-xxxxxxxxxxxxxxxx-xx";
  const auto matches = [](char actual, char expected) {
    return expected == '-' ? actual == '-'
                           : (actual >= '0' && actual <= '9') || (actual >= 'a' && actual <= 'f');
  };
  const auto is_zero = [](std::string_view id) {
    return id.find_first_not_of('0') == std::string_view::npos;
  };
  const std::string_view fields = value.substr(0, pattern.size());
  const bool has_valid_suffix = value == fields || (!value.starts_with("00") && value[pattern.size()] == '-');
  const bool valid = std::ranges::equal(fields, pattern, matches) && has_valid_suffix &&
                     !fields.starts_with("ff") && !is_zero(fields.substr(3, 32)) &&
                     !is_zero(fields.substr(36, 16));
  return valid ? fields : std::string_view{};
}

}  // namespace

std::uint64_t hash_provider_key(const Caller& caller, UpstreamTarget target) {
  const ProviderSpec& provider = *target.model->provider;
  const std::hash<std::string_view> hash;
  if (provider.uses_caller_key()) {
    return hash(find_header(caller.headers, "authorization")) ^ (hash(caller.credential) << 1U) ^
           (hash(caller.second_credential) << 2U) ^ (hash(find_header(caller.headers, "x-api-key")) << 3U) ^
           (hash(find_header(caller.headers, "api-key")) << 4U);
  }
  // Hashed by value, so that a replaced key starts with fresh health state.
  return provider.keys.empty() ? 0 : hash(provider.keys[target.key_index]);
}

std::optional<dialect::ApiError> parse_caller(const config::Settings& settings, const net::Request& request,
                                              Caller& caller) {
  static_cast<Identity&>(caller) = identify_caller(settings, request.headers);
  if (auto error = check_client(settings, request.headers, caller)) {
    return error;
  }
  caller.headers = request.headers;
  caller.query = request.query;
  const Header session = find_session_header(request.headers);
  if (session.value.size() > max_id_size) {
    return make_header_size_error(session.name);
  }
  caller.session = session.value;
  for (const auto& [name, value] : request.headers) {
    if (name == "idempotency-key") {
      if (value.size() > max_id_size) {
        return make_header_size_error(name);
      }
      caller.idempotency_key = value;
    } else if (name == "traceparent") {
      caller.traceparent = parse_traceparent(value);
    } else if (name == "x-tsugi-repairs") {
      const auto repairs = RepairSet::parse(value);
      if (!repairs) {
        return make_header_error(name, "`none`, or some of " + to_string(RepairSet::get_all()));
      }
      caller.repairs = caller.repairs & *repairs;
    } else if (name == "x-tsugi-buffered") {
      if (value != "true" && value != "false") {
        return make_header_error(name, "`true` or `false`");
      }
      caller.buffered = value == "true";
    } else if (name == "x-tsugi-deadline") {
      caller.deadline = parse_duration(value);
      if (!caller.deadline) {
        return make_header_error(name, "a duration such as `30s` or `2m`");
      }
    }
  }
  return std::nullopt;
}

}  // namespace tsugi::gateway
