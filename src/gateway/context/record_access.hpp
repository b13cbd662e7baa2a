#pragma once

#include <functional>
#include <string>
#include <vector>

#include "admission/store.hpp"
#include "net/task.hpp"

namespace tsugi::gateway {

/// Absent if the store is unavailable.
net::Task<std::optional<admission::RecordStore::CasResult>> swap_record(
    admission::RecordStore& store, admission::RecordStore::CasRequest request);

/// Access to cache records, for which an unavailable store is equivalent to an empty one.

/// Returns one value for each key.
net::Task<std::vector<admission::RecordStore::Value>> get_records(admission::RecordStore& store,
                                                                  std::vector<std::string> keys);

/// Replaces the value of `key` with `change(current)`.
net::Task<> update_record(admission::RecordStore& store, std::string key, Duration ttl,
                          std::function<std::string(const admission::RecordStore::Value&)> change);

}  // namespace tsugi::gateway
