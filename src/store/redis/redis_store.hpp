#pragma once

#include <filesystem>
#include <memory>

#include "admission/limit_store.hpp"
#include "core/endpoint.hpp"

namespace tsugi::store {

/// The state that nodes share, in Redis or Valkey.
class RedisStore : public admission::SpendStore,
                   public admission::RecordStore,
                   public admission::LimitStore {};

/// Connects and reconnects in the background. The spend checkpoint is a file next to `local_file`; throws
/// `StoreError` if it cannot be opened. Without `admits_calls`, as for a CLI command, no heartbeats are sent.
/// A `CompletionHandler` must not hold the last reference to the store.
std::shared_ptr<RedisStore> open_redis(const RedisAddress& address, const std::filesystem::path& local_file,
                                       bool admits_calls);

}  // namespace tsugi::store
