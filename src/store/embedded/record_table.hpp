#pragma once

#include <optional>
#include <string>

#include "admission/store.hpp"
#include "store/schema.hpp"

namespace tsugi::store {

const Schema& get_record_schema();

/// The SQL for records, within the caller's transaction. Throws `StoreError`.
class RecordTable {
 public:
  using Records = admission::RecordStore;

  RecordTable(Database& database, WallTime now, std::size_t max_bytes);

  Records::Value get(const std::string& key);
  /// Returns nullopt if the value cannot be stored within `max_bytes`.
  std::optional<Records::CasResult> compare_and_swap(const Records::CasRequest& request);
  /// Returns the number of unexpired records deleted.
  std::size_t purge();
  /// Deletes one batch and returns its row count.
  std::size_t delete_expired();

 private:
  bool has_capacity(const std::string& key, std::int64_t size);
  void evict_for_insert(std::int64_t size);

  Database& database_;
  std::int64_t now_;
  std::int64_t max_bytes_;
};

}  // namespace tsugi::store
