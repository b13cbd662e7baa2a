#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "admission/store.hpp"
#include "dialect/codec.hpp"
#include "gateway/context/caller.hpp"
#include "net/exchange.hpp"

namespace tsugi::gateway {

class RunningJobs;

enum class IdempotentJobResult : std::uint8_t {
  /// The reply has a provider-reported stop reason, and is stored.
  answered,
  /// No side effects ran. A retry runs the job again.
  failed,
  /// Side effects may have run. A retry is rejected.
  unknown,
};

/// Deduplicates requests with the same idempotency key, credential and body into one job. One per process;
/// thread-safe.
class IdempotencyCoordinator {
 public:
  struct Request {
    const Caller& caller;
    const dialect::DialectCodec& codec;
    bool is_streaming;
    bool side_effects;
    Duration keep_alive;
    /// Maximum wait for a job on another node.
    Duration timeout;
  };

  /// Writes its response to the given exchange, which a client disconnect does not cancel.
  using JobFunction = std::function<net::Task<IdempotentJobResult>(net::Exchange&)>;

  explicit IdempotencyCoordinator(admission::RecordStore& records);
  IdempotencyCoordinator(const IdempotencyCoordinator&) = delete;
  IdempotencyCoordinator& operator=(const IdempotencyCoordinator&) = delete;
  ~IdempotencyCoordinator();

  /// Responds to `client`. Runs `job_function` at most once, on this thread, and awaits it.
  net::Task<> serve(Request request, net::Exchange& client, JobFunction job_function);

 private:
  admission::RecordStore& records_;
  std::unique_ptr<RunningJobs> running_;
};

}  // namespace tsugi::gateway
