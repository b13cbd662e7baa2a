#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "admission/fair_queue.hpp"
#include "admission/limit_store.hpp"
#include "net/async_event.hpp"

namespace tsugi::gateway {

/// Rate limits and queues of all models and client keys. Thread-safe.
class RateLimiter {
  struct Scope;

 public:
  /// The destructor releases the concurrency slot and corrects the token charge to the used tokens.
  class Permit {
   public:
    Permit(RateLimiter& limiter, Scope& scope, admission::RateLimitRequest request, bool shared)
        : limiter_(limiter), scope_(scope), request_(std::move(request)), shared_(shared) {}
    Permit(const Permit&) = delete;
    Permit& operator=(const Permit&) = delete;
    ~Permit();

    void set_used_tokens(Tokens tokens) { used_tokens_ = tokens; }
    /// Refunds the request count too, because no call was made.
    void refund_request() { refunded_ = true; }

   private:
    RateLimiter& limiter_;
    Scope& scope_;
    admission::RateLimitRequest request_;
    bool shared_;
    Tokens used_tokens_;
    bool refunded_ = false;
  };

  struct WaitOptions {
    /// Requests with the same value share one FIFO.
    std::uint64_t caller = 0;
    std::size_t queue_size = 0;
    /// Evaluated only if the request must wait.
    std::function<Duration()> get_timeout;
    net::Cancellation& cancellation;
  };

  struct AcquireResult {
    /// Null if the request was rejected.
    std::unique_ptr<Permit> permit;
    /// The limit that this request, or the one at the front of the queue, last exceeded.
    admission::LimitExceeded exceeded;
    bool queue_full = false;
  };

  /// `store` is null for a single node.
  explicit RateLimiter(std::shared_ptr<admission::LimitStore> store) : store_(std::move(store)) {}

  net::Task<AcquireResult> acquire(admission::RateLimitRequest request, WaitOptions options);

 private:
  struct Scope {
    std::mutex mutex;
    /// Counts only this node's calls. Authoritative when the store is absent or unavailable.
    admission::RateLimitState state;
    admission::FairQueue queue;
    admission::LimitExceeded last_exceeded;
  };
  class QueueGuard;

  Scope& get_scope(const std::string& name);
  net::Task<AcquireResult> try_acquire(Scope& scope, const admission::RateLimitRequest& request);
  net::Task<AcquireResult> wait_in_queue(Scope& scope, const admission::RateLimitRequest& request,
                                         const WaitOptions& options);

  std::shared_ptr<admission::LimitStore> store_;
  std::atomic<std::uint64_t> serial_ = 0;
  std::mutex mutex_;
  std::map<std::string, Scope> scopes_;
};

}  // namespace tsugi::gateway
