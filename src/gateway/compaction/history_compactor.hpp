#pragma once

#include <array>
#include <memory>
#include <optional>

#include "gateway/compaction/compaction_cache.hpp"
#include "gateway/compaction/summarizer.hpp"
#include "gateway/downstream/response_writer.hpp"
#include "recovery/action.hpp"
#include "recovery/compaction/plan.hpp"

namespace tsugi::gateway {

/// Runs compaction, and holds the original and the compacted version of a request.
class HistoryCompactor {
 public:
  /// `writer` may be null; it records compactions for the response headers.
  HistoryCompactor(const RequestContext& context, ResponseWriter* writer, JobRunner run_job)
      : context_(context), writer_(writer), run_job_(run_job), cache_(context) {}

  const dialect::Request& get_request(bool compacted) const {
    return compacted ? *compacted_ : context_.request;
  }
  /// Estimated input tokens, without a per-model scale.
  Tokens estimate_input(bool compacted);
  /// Absent if that version is not smaller than the original.
  std::optional<CompactedSizes> get_sizes(bool compacted);

  /// False if `apply_cached_compaction` cannot find an entry.
  bool may_have_cached_compaction() { return cache_.may_have_entry(); }
  /// Applies the compaction that an earlier turn stored. Returns false if there is none.
  net::Task<bool> apply_cached_compaction();
  /// Whether a compaction can bring the caller's history under `max_input_tokens` of `model`.
  bool can_compact(const ModelSpec& model, Tokens max_input_tokens) const;
  /// Executes a `compact` action.
  net::Task<recovery::Compacted> compact(const recovery::Action& action);
  /// Set if a spend limit denied a summary call.
  const std::optional<AdmissionRejection>& get_spend_denial() const { return spend_denial_; }

 private:
  // These two update `next`.
  net::Task<Result<>> reduce_history(const recovery::Action& action, recovery::Compaction& next);
  net::Task<Result<>> summarize(const recovery::Action& action, const recovery::CompactionPlan& plan,
                                Tokens token_limit, recovery::Compaction& next);
  /// Makes `next` the compacted version, if it is valid and smaller than `current`.
  net::Task<Result<>> apply_compaction(recovery::Compaction next, const dialect::Request& current);

  /// False if there are no old images to drop.
  bool drop_old_images(recovery::Compaction& next) const;

  const RequestContext& context_;
  ResponseWriter* writer_;
  JobRunner run_job_;
  CompactionCache cache_;
  recovery::Compaction compaction_;
  std::unique_ptr<dialect::Request> compacted_;
  std::optional<AdmissionRejection> spend_denial_;
  std::array<std::optional<Tokens>, 2> estimates_;
};

}  // namespace tsugi::gateway
