#pragma once

#include "gateway/admission/admission_controller.hpp"
#include "gateway/upstream/attempt_result.hpp"
#include "recovery/spend/charge.hpp"

namespace tsugi::gateway {

/// An attempt that has ended and is not yet settled.
struct CompletedAttempt {
  const RequestContext& context;
  recovery::Subject& subject;
  const recovery::Action& send;
  /// The request before the edits for the target model.
  const dialect::Request& request;
  const AdmissionResult& admission;
  const AttemptResult& result;

  Tokens estimate_input() const { return subject.input_tokens(*send.target.model, send.compacted); }
};

recovery::Charge compute_attempt_charge(const CompletedAttempt& attempt);

/// Builds the ledger row. Also records the rejection and model switch metrics, which the row lacks.
AttemptRecord make_attempt_record(const CompletedAttempt& attempt, const recovery::Charge& charge);

/// Adds the `next` action to `row`, then writes it to the metrics and the ledger.
void record_attempt(const RequestContext& context, AttemptRecord&& row, const recovery::Action& next);

/// Like `record_attempt`, for a hedge that failed or lost.
void record_lost_hedge(const RequestContext& context, AttemptRecord&& row);

}  // namespace tsugi::gateway
