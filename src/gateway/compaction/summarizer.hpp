#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/result.hpp"
#include "gateway/context/request_context.hpp"
#include "gateway/upstream/upstream_attempt.hpp"

namespace tsugi::gateway {

/// Runs a job with no client, and returns its final attempt; null if it was cancelled.
using JobRunner = net::Task<std::unique_ptr<UpstreamAttempt>> (*)(const RequestContext& context);

/// Summarizes a transcript of any length: chunks that fit the context window are summarized concurrently,
/// then merged. Each call is a separate job with normal recovery.
class Summarizer {
 public:
  struct SummaryOptions {
    const ModelSpec& model;
    std::optional<Tokens> context_window;
    /// Target maximum length of the summary.
    Tokens length;
    /// Ratio of the provider's token count to the estimate.
    double scale = 1;
  };

  Summarizer(const RequestContext& parent, const SummaryOptions& options, JobRunner run_job);

  net::Task<Result<std::string>> summarize(std::vector<std::string> entries);
  /// Set if a spend limit denied a call.
  const std::optional<AdmissionRejection>& get_spend_denial() const { return spend_denial_; }

 private:
  net::Task<> summarize_chunks(std::vector<std::string> chunks, std::vector<std::string>& summaries);
  /// Appends one summary to `summaries`, or several if `chunk` overflows the context window.
  net::Task<> summarize_chunk(std::string chunk, std::vector<std::string>& summaries);
  net::Task<std::unique_ptr<UpstreamAttempt>> request_summary(std::string_view chunk);
  Tokens get_max_tokens() const;
  Tokens get_chunk_size() const;

  const RequestContext& parent_;
  SummaryOptions options_;
  Caller caller_;
  int remaining_calls_;
  JobRunner run_job_;
  bool has_retried_truncation_ = false;
  std::optional<Error> error_;
  std::optional<AdmissionRejection> spend_denial_;
};

}  // namespace tsugi::gateway
