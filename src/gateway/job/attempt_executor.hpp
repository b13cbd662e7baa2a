#pragma once

#include <memory>

#include "gateway/admission/admission_controller.hpp"
#include "gateway/downstream/response_writer.hpp"
#include "gateway/job/attempt_record.hpp"
#include "gateway/job/request_subject.hpp"
#include "gateway/upstream/upstream_attempt.hpp"
#include "recovery/machine.hpp"
#include "recovery/stream/continuation_state.hpp"

namespace tsugi::gateway {

/// One `send` action, from its admission to its settlement.
struct ActiveAttempt {
  recovery::Action send;
  recovery::Continuation continuation;
  /// The request before the edits for the target model.
  const dialect::Request* request = nullptr;
  AdmissionResult admission;
  std::unique_ptr<UpstreamAttempt> upstream;
};

/// The state of one request, and the steps that both its attempts and their hedges go through.
class AttemptExecutor {
 public:
  struct Settlement {
    AttemptRecord row;
    /// The billed usage, with only the output that was received.
    Usage observed_usage;
  };

  /// `response_writer` is null for a summary.
  AttemptExecutor(const RequestContext& request_context, ResponseWriter* response_writer, JobRunner run_job);

  /// `state` holds the partial reply that the attempt continues, if any.
  ActiveAttempt plan_attempt(recovery::Action send, const recovery::ContinuationState& state) const;
  /// After admission: sets `attempt.upstream`, which has already ended if the attempt was rejected.
  void create_upstream(ActiveAttempt& attempt, const recovery::ContinuationState& state) const;
  net::Task<std::unique_ptr<UpstreamRequest>> encode_request(const ActiveAttempt& attempt);
  /// As `UpstreamAttempt::send`.
  net::Task<bool> send_request(ActiveAttempt& attempt, std::unique_ptr<UpstreamRequest> encoded) const;
  /// Releases the permit of an attempt that has ended, and builds its ledger row.
  net::Task<Settlement> settle(ActiveAttempt& attempt);

  const RequestContext& context;
  ResponseWriter* const writer;
  /// Null unless the response is a stream.
  StreamSink* const sink;
  HistoryCompactor compactor;
  RequestSubject subject;
  recovery::Machine machine;
  recovery::ContinuationState continuation;
  AdmissionController admission;
  /// The provider may have run tools with side effects.
  bool side_effects_ran = false;

 private:
  /// Records the context window, token count and price factor that the provider reported.
  void record_observations(const CompletedAttempt& completed, const recovery::Charge& charge,
                           const AttemptRecord& row);

  int row_count_ = 0;
};

}  // namespace tsugi::gateway
