#include "gateway/compaction/summarizer.hpp"

#include <algorithm>
#include <numeric>

#include <fmt/format.h>

#include "core/text.hpp"
#include "net/concurrency.hpp"
#include "recovery/compaction/history_analysis.hpp"
#include "recovery/compaction/summary_prompt.hpp"
#include "recovery/token_estimate.hpp"

namespace tsugi::gateway {
namespace {

constexpr std::size_t max_concurrent_summaries = 6;
constexpr Tokens min_chunk_tokens{16};

std::size_t sum_sizes(const std::vector<std::string>& texts) {
  return std::transform_reduce(texts.begin(), texts.end(), std::size_t{}, std::plus{},
                               [](const std::string& text) { return text.size(); });
}

}  // namespace

Summarizer::Summarizer(const RequestContext& parent, const SummaryOptions& options, JobRunner run_job)
    : parent_(parent),
      options_(options),
      caller_(parent.caller),
      remaining_calls_(parent.gateway.settings->policy.max_summary_calls),
      run_job_(run_job) {
  caller_.repairs = RepairSet::get_all();
  caller_.repairs.remove(Repair::compact);
  caller_.repairs.remove(Repair::continue_output);
  if (!parent.caller.repairs.has(Repair::switch_model)) {
    caller_.repairs.remove(Repair::switch_model);
  }
  options_.length = std::min(options_.length, get_max_tokens() * 3 / 4);
}

Tokens Summarizer::get_max_tokens() const {
  // Headroom for overrun or reasoning. A quarter of the context window lets one call merge several summaries.
  const Tokens preferred =
      std::max(options_.length * 2, parent_.gateway.settings->policy.intentional_cap_threshold);
  return std::min({preferred, options_.context_window.value_or(max_token_count) / 4,
                   options_.model.max_output.value_or(max_token_count)});
}

Tokens Summarizer::get_chunk_size() const {
  if (!options_.context_window) {
    return max_token_count;
  }
  const Tokens input = (*options_.context_window - get_max_tokens()) * 19 / 20;
  return std::max(recovery::scale_tokens(input, 1 / options_.scale) - recovery::estimate_summary_overhead(),
                  min_chunk_tokens);
}

net::Task<Result<std::string>> Summarizer::summarize(std::vector<std::string> entries) {
  while (true) {
    std::vector<std::string> chunks;
    co_await parent_.run_cpu_task([&] { chunks = recovery::pack_entries(entries, get_chunk_size()); });
    if (std::ssize(chunks) + (chunks.size() > 1 ? 1 : 0) > remaining_calls_) {
      co_return Error{
          fmt::format("summarizing {} chunks would exceed the summary call limit", chunks.size())};
    }
    const std::size_t size = sum_sizes(chunks);
    std::vector<std::string> summaries;
    co_await summarize_chunks(std::move(chunks), summaries);
    entries.clear();
    std::ranges::transform(summaries, std::back_inserter(entries), recovery::format_summary_entry);
    if (error_ || sum_sizes(entries) >= size) {
      co_return error_.value_or(Error{"the summary is no shorter than what it replaces"});
    }
    if (entries.size() == 1) {
      co_return std::move(summaries.front());
    }
  }
}

net::Task<> Summarizer::summarize_chunks(std::vector<std::string> chunks,
                                         std::vector<std::string>& summaries) {
  std::vector<std::vector<std::string>> chunk_summaries(chunks.size());
  co_await net::for_each_index(chunks.size(), max_concurrent_summaries, [&](std::size_t index) {
    return summarize_chunk(std::move(chunks[index]), chunk_summaries[index]);
  });
  for (std::vector<std::string>& group : chunk_summaries) {
    std::ranges::move(group, std::back_inserter(summaries));
  }
}

net::Task<> Summarizer::summarize_chunk(std::string chunk, std::vector<std::string>& summaries) {
  if (!error_ && (remaining_calls_-- <= 0 || parent_.get_elapsed() > parent_.get_deadline())) {
    error_ = Error{"the summary calls reached their limit or the deadline"};
  }
  if (error_) {
    co_return;
  }
  const auto attempt = co_await request_summary(chunk);
  const AttemptResult* result = attempt ? &attempt->get_result() : nullptr;
  const FailureClass kind = attempt ? result->failure.kind : FailureClass::server_error;
  const Tokens size = recovery::estimate_tokens(chunk);
  if (kind == FailureClass::context_too_long && size > min_chunk_tokens * 2) {
    options_.context_window =
        result->failure.context_window ? result->failure.context_window : options_.context_window;
    co_await summarize_chunks(
        recovery::pack_entries({chunk}, std::min(get_chunk_size(), (size / 2) + Tokens{1})), summaries);
  } else if (kind == FailureClass::output_truncated &&
             get_max_tokens() < parent_.gateway.settings->policy.intentional_cap_threshold &&
             !std::exchange(has_retried_truncation_, true)) {
    // The job did not repair it, since it takes a limit this low to be the caller's choice.
    co_await summarize_chunk(std::move(chunk), summaries);
  } else if (kind != FailureClass::ok) {
    error_ = Error{fmt::format("a summary call failed ({})", name(kind))};
    const AdmissionRejection* rejection = attempt ? result->get_rejection() : nullptr;
    if (rejection != nullptr && rejection->cause == AdmissionRejection::Cause::spend_limit) {
      spend_denial_ = *rejection;
    }
  } else if (summaries.emplace_back(trim(result->reply.get_text())).empty()) {
    error_ = Error{"the summary is empty"};
  }
}

net::Task<std::unique_ptr<UpstreamAttempt>> Summarizer::request_summary(std::string_view chunk) {
  const dialect::Request request(
      dialect::get_codec(options_.model.provider->dialect),
      recovery::build_summary_request(chunk, options_.model, std::min(options_.length, get_max_tokens()),
                                      get_max_tokens()));
  const RequestContext context{.gateway = parent_.gateway,
                               .caller = caller_,
                               .request = request,
                               .model = options_.model,
                               .requested_provider = parent_.requested_provider,
                               .cancellation = parent_.cancellation,
                               .kind = CallKind::summary,
                               .parent_id = parent_.id,
                               .start_time = parent_.start_time};
  co_return co_await run_job_(context);
}

}  // namespace tsugi::gateway
