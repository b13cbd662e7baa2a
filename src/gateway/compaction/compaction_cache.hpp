#pragma once

#include <optional>
#include <string>

#include "gateway/context/request_context.hpp"
#include "recovery/compaction/compaction.hpp"

namespace tsugi::gateway {

/// Stored compactions of one conversation, each keyed by a hash of the prefix that it replaces, so an edited
/// history misses. An index keyed by the first messages lists the prefix lengths. A store failure only costs
/// a new summary.
class CompactionCache {
 public:
  explicit CompactionCache(const RequestContext& context) : context_(context) {}

  /// Cheap check of whether an earlier turn could have been compacted.
  bool may_have_entry();
  /// Returns the stored compaction of the longest matching prefix.
  net::Task<std::optional<recovery::Compaction>> load_compaction();
  net::Task<> store_compaction(const recovery::Compaction& compaction);

  /// Returns the summary of the first `length` messages, waiting if another request is generating it. If
  /// absent, the caller must generate it and then call `release_lock`.
  net::Task<std::optional<std::string>> await_summary_or_lock(std::size_t length);
  net::Task<> release_lock();

 private:
  using Value = admission::RecordStore::Value;

  const std::string& get_index_key();
  net::Task<std::vector<std::string>> make_prefix_keys(std::vector<std::size_t> lengths);
  net::Task<std::vector<Value>> load_records(std::vector<std::string> keys);
  /// Replaces the current value with `change(current)`.
  net::Task<> update(std::string key, std::function<std::string(const Value&)> change);

  const RequestContext& context_;
  std::string index_key_;
  std::string lock_key_;
};

}  // namespace tsugi::gateway
