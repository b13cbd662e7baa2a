#include "gateway/idempotency/idempotency_coordinator.hpp"

#include <algorithm>
#include <exception>
#include <mutex>
#include <unordered_map>

#include <fmt/format.h>

#include "core/digest.hpp"
#include "gateway/context/stores.hpp"
#include "gateway/idempotency/lease.hpp"
#include "gateway/idempotency/recording_exchange.hpp"
#include "gateway/idempotency/replay_subscriber.hpp"
#include "net/loop.hpp"

namespace tsugi::gateway {
namespace {

/// If the store rejects a reply for this long, only the `reply_not_stored` state is written.
constexpr Duration reply_store_timeout = std::chrono::minutes{1};

/// A job in this process. Other threads use only `buffer` and the lease's key and fingerprint.
struct SharedJob {
  SharedJob(Lease acquired_lease, bool side_effects)
      : lease(std::move(acquired_lease)),
        result(side_effects ? IdempotentJobResult::unknown : IdempotentJobResult::failed) {}

  Lease lease;
  ReplayBuffer buffer;
  /// Requested once `result` and `final_chunk` are set.
  net::Cancellation finished;
  /// The initial value applies if the job throws.
  IdempotentJobResult result;
  std::optional<std::string> final_chunk;
  net::AsyncEvent buffer_closed;
};

}  // namespace

class RunningJobs {
 public:
  std::shared_ptr<SharedJob> find(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    const auto it = jobs_.find(key);
    return it == jobs_.end() ? nullptr : it->second;
  }

  void add(const std::shared_ptr<SharedJob>& job) {
    const std::scoped_lock lock(mutex_);
    jobs_[job->lease.get_key()] = job;
  }

  void remove(const std::shared_ptr<SharedJob>& job) {
    const std::scoped_lock lock(mutex_);
    if (const auto it = jobs_.find(job->lease.get_key()); it != jobs_.end() && it->second == job) {
      jobs_.erase(it);
    }
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<SharedJob>> jobs_;
};

namespace {

dialect::ApiError make_key_reused_error() {
  return {.status = 422,
          .code = "idempotency_key_reused",
          .message = "This idempotency key was used for a different request. Use a new key."};
}

dialect::ApiError make_idempotency_store_error(std::string_view subject) {
  return {.status = 503,
          .code = "idempotency_unreadable",
          .message = fmt::format("The gateway cannot read {}, so it did not send this request.", subject),
          .retry_after = admission::store_retry_delay};
}

dialect::ApiError make_conflict_error(JobState state) {
  if (state == JobState::running) {
    return {.status = 409,
            .code = "idempotency_in_progress",
            .message = "The first request with this idempotency key is still running. Ask again later."};
  }
  if (state == JobState::reply_not_stored) {
    return {.status = 409,
            .code = "idempotency_reply_not_kept",
            .message = fmt::format("The first request with this idempotency key was answered, but its reply "
                                   "was over {} MB or the store was full. Use a new key to run it again.",
                                   max_stored_reply >> 20)};
  }
  return {.status = 409,
          .code = "idempotency_outcome_unknown",
          .message =
              "The first request with this idempotency key may have run tools with side effects, and "
              "its outcome is unknown. Check them, and use a new key to run it again."};
}

/// Returns an error if the request can neither replay `record` nor wait for it.
std::optional<dialect::ApiError> check_job_record(const std::optional<JobRecord>& record, const Lease& lease,
                                                  net::Deadline deadline) {
  if (!record) {
    return make_idempotency_store_error(
        "the record of this idempotency key, which is corrupt or from another version");
  }
  if (record->fingerprint != lease.get_fingerprint()) {
    return make_key_reused_error();
  }
  const bool running = record->state == JobState::running;
  if (running && record->lease_end < get_wall_time()) {
    return make_conflict_error(JobState::outcome_unknown);
  }
  if (record->state == JobState::answered || (running && net::Clock::now() < deadline)) {
    return std::nullopt;
  }
  return make_conflict_error(record->state);
}

/// The record that a retry reads. Absent if a retry may run the job again.
std::optional<JobRecord> make_final_record(const SharedJob& job) {
  if (job.result == IdempotentJobResult::failed) {
    return std::nullopt;
  }
  if (job.result == IdempotentJobResult::unknown) {
    return JobRecord{.state = JobState::outcome_unknown};
  }
  if (!job.final_chunk || job.buffer.size() + job.final_chunk->size() > max_stored_reply) {
    return JobRecord{.state = JobState::reply_not_stored};
  }
  return JobRecord{.state = JobState::answered,
                   .head = job.buffer.get_head(),
                   .body = job.buffer.get_body() + *job.final_chunk};
}

/// Renews the lease while the job runs, then stores the final record and closes the buffer.
net::Task<> maintain_lease(std::shared_ptr<SharedJob> job, RunningJobs& running) {
  while (co_await net::sleep_until(net::Clock::now() + Lease::renewal_interval, job->finished)) {
    co_await job->lease.renew();
  }
  std::optional<JobRecord> final_record = make_final_record(*job);
  bool finalized = co_await job->lease.finalize(final_record);
  if (finalized || job->result != IdempotentJobResult::answered) {
    running.remove(job);
  }
  job->buffer.finish(job->final_chunk ? ReplayBuffer::EndState::complete : ReplayBuffer::EndState::aborted,
                     job->final_chunk.value_or(""));
  job->buffer_closed.set();

  // Until the store accepts it, a reply is still served from memory.
  const net::Deadline deadline = net::Clock::now() + reply_store_timeout;
  net::Cancellation no_cancellation;
  while (!finalized) {
    co_await net::sleep_until(net::Clock::now() + Lease::renewal_interval, no_cancellation);
    if (job->result == IdempotentJobResult::answered && net::Clock::now() > deadline) {
      final_record = JobRecord{.state = JobState::reply_not_stored};
    }
    co_await job->lease.renew();
    finalized = co_await job->lease.finalize(final_record);
  }
  running.remove(job);
}

net::Task<> replay_stored_reply(admission::RecordStore& records, std::string reply_key,
                                ReplaySubscriber& subscriber) {
  const auto values = co_await await_store_result<std::optional<std::vector<Lease::Value>>>(
      [&](auto handler) { records.get({reply_key}, std::move(handler)); });
  if (!values) {
    subscriber.send_failure(make_idempotency_store_error("the stored reply"));
  } else if (auto reply = decode_job_record(values->front().value_or(""))) {
    ReplayBuffer stored(std::move(reply->head), std::move(reply->body));
    co_await subscriber.stream_buffer(stored, ReplaySubscriber::Role::duplicate);
  } else if (values->front()) {
    subscriber.send_failure(make_idempotency_store_error("the stored reply, which is corrupt"));
  } else {
    subscriber.send_failure(make_conflict_error(JobState::reply_not_stored));
  }
}

net::Task<> subscribe_to_own_job(std::shared_ptr<SharedJob> job, ReplaySubscriber& subscriber,
                                 net::AsyncEvent& finished) {
  co_await subscriber.stream_buffer(job->buffer, ReplaySubscriber::Role::original);
  finished.set();
}

/// Completes once the final record is stored, so that a server shutdown waits for it too.
net::Task<> run_shared_job(std::shared_ptr<SharedJob> job,
                           const IdempotencyCoordinator::JobFunction& job_function,
                           const net::Request& request, ReplaySubscriber& subscriber) {
  net::AsyncEvent subscriber_finished;
  net::Loop::get_current().spawn(subscribe_to_own_job(job, subscriber, subscriber_finished));
  RecordingExchange recorder(request, job->buffer);
  const net::Cancellation::Hook stop(net::Loop::get_current().get_shutdown_token(),
                                     [&recorder] { recorder.abort(); });
  std::exception_ptr exception;
  try {
    job->result = co_await job_function(recorder);
  } catch (...) {
    exception = std::current_exception();
  }
  job->final_chunk = recorder.take_final_chunk();
  job->finished.request();

  co_await job->buffer_closed.join();
  co_await subscriber_finished.join();
  if (exception) {
    std::rethrow_exception(exception);
  }
}

}  // namespace

IdempotencyCoordinator::IdempotencyCoordinator(admission::RecordStore& records)
    : records_(records), running_(std::make_unique<RunningJobs>()) {}

IdempotencyCoordinator::~IdempotencyCoordinator() = default;

net::Task<> IdempotencyCoordinator::serve(Request request, net::Exchange& client, JobFunction job_function) {
  const net::Request& http_request = client.get_request();
  Lease lease(records_, request.caller.make_scoped_key("idempotency", request.caller.idempotency_key),
              to_hex(compute_digest({http_request.path, http_request.query, http_request.body})),
              request.side_effects);
  ReplaySubscriber subscriber(request, client);
  const net::Deadline deadline = net::Clock::now() + request.timeout;

  for (net::PollBackoff backoff; !client.get_disconnect_token().is_requested();) {
    if (const auto shared_job = running_->find(lease.get_key())) {
      if (shared_job->lease.get_fingerprint() == lease.get_fingerprint()) {
        co_await subscriber.stream_buffer(shared_job->buffer, ReplaySubscriber::Role::duplicate);
      } else {
        subscriber.send_failure(make_key_reused_error());
      }
      co_return;
    }
    auto cas_result = co_await lease.acquire();
    if (!cas_result) {
      subscriber.send_failure(make_idempotency_store_error("its store of idempotency keys"));
      co_return;
    }
    if (cas_result->swapped) {
      const auto shared_job = std::make_shared<SharedJob>(std::move(lease), request.side_effects);
      running_->add(shared_job);
      net::Loop::get_current().spawn(maintain_lease(shared_job, *running_));
      co_await run_shared_job(shared_job, job_function, http_request, subscriber);
      co_return;
    }
    const auto record = decode_job_record(std::move(cas_result->current).value_or(""));
    if (const auto error = check_job_record(record, lease, deadline)) {
      subscriber.send_failure(*error);
      co_return;
    }
    if (record && record->state == JobState::answered) {
      co_await replay_stored_reply(records_, lease.make_reply_key(record->owner), subscriber);
      co_return;
    }
    // The job may be on another thread and about to become joinable, so the first intervals are short.
    co_await backoff.sleep(client.get_disconnect_token());
  }
}

}  // namespace tsugi::gateway
