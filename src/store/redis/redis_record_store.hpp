#pragma once

#include <memory>

#include "admission/store.hpp"
#include "store/redis/redis_connection.hpp"
#include "store/redis/timed_completion.hpp"

namespace tsugi::store::redis {

/// Implements `RecordStore` on the store's event loop. It has a separate connection, so that a large record
/// does not delay admissions. Timeouts count from `start_time`.
class RedisRecordStore {
 public:
  using Store = admission::RecordStore;

  explicit RedisRecordStore(const RedisAddress& address) : connection_(address, [] {}) {}

  RedisConnection& get_connection() { return connection_; }

  void swap(Store::CasRequest request, admission::CompletionHandler<std::optional<Store::CasResult>> done,
            net::Deadline start_time);
  void get(const std::vector<std::string>& keys,
           admission::CompletionHandler<std::optional<std::vector<Store::Value>>> done,
           net::Deadline start_time);
  void purge(admission::CompletionHandler<std::optional<std::size_t>> done, net::Deadline start_time);

 private:
  void purge_from(const std::string& cursor, std::size_t deleted_count,
                  const std::shared_ptr<TimedCompletion<std::optional<std::size_t>>>& completion);

  RedisConnection connection_;
};

}  // namespace tsugi::store::redis
