#pragma once

#include <optional>
#include <string>

#include "admission/store.hpp"
#include "gateway/idempotency/job_record.hpp"
#include "net/task.hpp"

namespace tsugi::gateway {

/// One request's lease on an idempotency key in the store. One operation at a time.
class Lease {
 public:
  using CasResult = admission::RecordStore::CasResult;
  using Value = admission::RecordStore::Value;

  static constexpr Duration lease_ttl = std::chrono::seconds{10};
  static constexpr Duration renewal_interval = lease_ttl / 4;

  Lease(admission::RecordStore& store, std::string key, std::string fingerprint, bool side_effects);

  const std::string& get_key() const { return key_; }
  const std::string& get_fingerprint() const { return fingerprint_; }

  /// The reply is a separate record, so that the job's state survives its eviction.
  std::string make_reply_key(std::string_view owner) const;

  /// Acquires the key if it is free. Absent if the store is unavailable.
  net::Task<std::optional<CasResult>> acquire();
  net::Task<> renew();
  /// Replaces the marker with `final_record`, or frees the key if absent. False if the call should be
  /// retried.
  net::Task<bool> finalize(std::optional<JobRecord> final_record);

 private:
  std::string make_marker() const;
  Duration get_marker_ttl() const;
  net::Task<bool> replace(Value desired, Duration ttl);

  admission::RecordStore& store_;
  std::string key_;
  std::string fingerprint_;
  std::string owner_;
  bool side_effects_;
  /// The last known stored value.
  Value expected_;
  /// The record is final, or owned by another run.
  bool is_closed_ = false;
};

}  // namespace tsugi::gateway
