#pragma once

#include <optional>
#include <string_view>

#include "config/settings.hpp"
#include "core/headers.hpp"
#include "core/repair.hpp"
#include "core/units.hpp"
#include "core/upstream_target.hpp"
#include "dialect/api_error.hpp"
#include "gateway/context/authentication.hpp"
#include "net/exchange.hpp"

namespace tsugi::gateway {

/// The caller's identity and per-request header options. References the client's request.
struct Caller : Identity {
  Headers headers;
  std::string_view query;
  /// Empty if the call belongs to no session.
  std::string session;
  std::string_view idempotency_key;
  /// Empty unless it is valid.
  std::string_view traceparent;
  RepairSet repairs = RepairSet::get_all();
  std::optional<Duration> deadline;
  /// Overrides the model's `buffered` setting.
  std::optional<bool> buffered;

  bool may_use(const ModelSpec& model) const { return key == nullptr || key->allows(model); }

  /// Identifies the caller among others, for fairness.
  std::uint64_t get_id() const {
    return std::hash<std::string_view>{}(key != nullptr ? std::string_view{key->name} : credential);
  }
  /// Hashes `purpose` and `value` into a key that is unique to this caller's credentials.
  std::string make_scoped_key(std::string_view purpose, std::string_view value) const {
    return to_hex(compute_digest({purpose, credential, second_credential, value}));
  }
};

/// Hashes the provider key that `caller` uses for `target`.
std::uint64_t hash_provider_key(const Caller& caller, UpstreamTarget target);

/// Fills `caller`, or returns the authentication or header validation error.
std::optional<dialect::ApiError> parse_caller(const config::Settings& settings, const net::Request& request,
                                              Caller& caller);

}  // namespace tsugi::gateway
