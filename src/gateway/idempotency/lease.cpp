#include "gateway/idempotency/lease.hpp"

#include <memory>

#include <spdlog/spdlog.h>

#include "core/attempt_record.hpp"
#include "core/digest.hpp"
#include "gateway/context/record_access.hpp"

namespace tsugi::gateway {
namespace {

constexpr Duration job_record_ttl = std::chrono::hours{24};

}  // namespace

Lease::Lease(admission::RecordStore& store, std::string key, std::string fingerprint, bool side_effects)
    : store_(store),
      key_(std::move(key)),
      fingerprint_(std::move(fingerprint)),
      owner_(to_string(RequestId::generate())),
      side_effects_(side_effects) {}

std::string Lease::make_reply_key(std::string_view owner) const {
  return to_hex(compute_digest({key_, owner}));
}

std::string Lease::make_marker() const {
  // Markers without side effects expire by the store's TTL, so node clock skew is irrelevant.
  const WallTime end = get_wall_time() + (side_effects_ ? lease_ttl : job_record_ttl);
  return encode({.fingerprint = fingerprint_, .owner = owner_, .lease_end = end});
}

/// With side effects, a crashed node's marker must persist to report the unknown outcome.
Duration Lease::get_marker_ttl() const {
  return side_effects_ ? job_record_ttl : lease_ttl;
}

net::Task<std::optional<Lease::CasResult>> Lease::acquire() {
  const std::string marker = make_marker();
  auto result = co_await swap_record(store_, {.key = key_, .desired = marker, .ttl = get_marker_ttl()});
  if (!result) {
    // The write may still have succeeded, and no job will follow it.
    store_.compare_and_swap({.key = key_, .expected = marker, .desired = std::nullopt, .ttl = lease_ttl},
                            [](const auto&) {});
  } else if (result->swapped) {
    expected_ = marker;
  }
  co_return result;
}

net::Task<> Lease::renew() {
  co_await replace(make_marker(), get_marker_ttl());
}

net::Task<bool> Lease::finalize(std::optional<JobRecord> final_record) {
  if (!final_record) {
    co_return co_await replace(std::nullopt, job_record_ttl);
  }
  final_record->fingerprint = fingerprint_;
  final_record->owner = owner_;
  if (final_record->state == JobState::answered &&
      !co_await swap_record(store_, {.key = make_reply_key(owner_),
                                     .desired = encode(*final_record),
                                     .ttl = job_record_ttl + lease_ttl})) {
    co_return false;
  }
  co_return co_await replace(
      encode({.state = final_record->state, .fingerprint = fingerprint_, .owner = owner_}), job_record_ttl);
}

net::Task<bool> Lease::replace(Value desired, Duration ttl) {
  while (!is_closed_) {
    auto result =
        co_await swap_record(store_, {.key = key_, .expected = expected_, .desired = desired, .ttl = ttl});
    if (!result) {
      co_return false;
    }
    if (result->swapped) {
      expected_ = std::move(desired);
      break;
    }
    // The marker expired, or a write reported as failed succeeded, or another run owns the key.
    expected_ = std::move(result->current);
    if (expected_) {
      const auto record = decode_job_record(*expected_);
      const bool lost = !record || record->owner != owner_;
      if (lost) {
        spdlog::warn("an idempotency key's lease expired, and another request acquired the key");
      }
      is_closed_ = lost || record->state != JobState::running;
    }
  }
  co_return true;
}

}  // namespace tsugi::gateway
