#include "gateway/compaction/history_compactor.hpp"

#include <algorithm>

#include "recovery/compaction/history_analysis.hpp"
#include "recovery/compaction/summary_prompt.hpp"
#include "recovery/token_estimate.hpp"

namespace tsugi::gateway {
namespace {

using recovery::Action;
using recovery::Compaction;

constexpr Tokens max_summary_tokens{4'096};

bool binds_reasoning_to_history(const dialect::DialectCodec& codec) {
  return codec.reasoning_binding == dialect::ReasoningBinding::preceding_history;
}

double compute_ratio(Tokens a, Tokens b) {
  return static_cast<double>(std::max(a, Tokens{1}).count()) /
         static_cast<double>(std::max(b, Tokens{1}).count());
}

}  // namespace

Tokens HistoryCompactor::estimate_input(bool compacted) {
  std::optional<Tokens>& cached = estimates_[compacted ? 1 : 0];
  if (!cached) {
    cached = context_.is_generation() ? recovery::estimate_tokens(get_request(compacted).get_conversation())
                                      : recovery::estimate_tokens(context_.request.get_body());
  }
  return *cached;
}

std::optional<CompactedSizes> HistoryCompactor::get_sizes(bool compacted) {
  if (!compacted || (compaction_.summarized_count == 0 && !compaction_.max_result_tokens &&
                     compaction_.images_dropped_before == 0)) {
    return std::nullopt;
  }
  return CompactedSizes{.before = recovery::scale_tokens(estimate_input(false), compaction_.scale),
                        .after = recovery::scale_tokens(estimate_input(true), compaction_.scale)};
}

net::Task<bool> HistoryCompactor::apply_cached_compaction() {
  std::optional<Compaction> stored = co_await cache_.load_compaction();
  if (!stored) {
    co_return false;
  }
  const Result<> applied = co_await apply_compaction(std::move(*stored), context_.request);
  co_return bool{applied};
}

bool HistoryCompactor::can_compact(const ModelSpec& model, Tokens max_input_tokens) const {
  const recovery::HistoryTokenCounts counts = recovery::count_history_tokens(
      context_.request.get_conversation(), context_.gateway.observations.get_token_scale(model));
  return bool{recovery::plan_compaction(counts, {.max_input_tokens = max_input_tokens})};
}

net::Task<recovery::Compacted> HistoryCompactor::compact(const Action& action) {
  Result<> status;
  // A concurrent request may have stored a compaction since this one started.
  const bool reused =
      !action.compacted && action.repair == Repair::compact && co_await apply_cached_compaction();
  if (!reused) {
    Compaction next = action.compacted ? compaction_ : Compaction{};
    co_await context_.run_cpu_task([&] { estimate_input(action.compacted); });
    next.message_count = context_.request.get_conversation().messages.size();
    next.strips_thinking |= action.repair == Repair::strip_thinking ||
                            binds_reasoning_to_history(context_.request.get_codec()) ||
                            binds_reasoning_to_history(dialect::get_codec(*action.target.model));
    const bool dropped_images = action.goal.limit == SizeLimit::bytes && drop_old_images(next);
    if (action.repair == Repair::compact && !dropped_images) {
      status = co_await reduce_history(action, next);
    }
    if (status) {
      status = co_await apply_compaction(std::move(next), get_request(action.compacted));
    }
    // The requested model may accept the full history even though a fallback did not.
    if (status && context_.is_requested_model(*action.target.model)) {
      co_await cache_.store_compaction(compaction_);
    }
    co_await cache_.release_lock();
  }
  recovery::Compacted result{.error = status ? std::nullopt : std::optional{status.get_error()}};
  if (const auto sizes = get_sizes(!result.error)) {
    result.tokens_before = sizes->before;
    result.tokens_after = sizes->after;
  }
  result.elapsed = context_.get_elapsed();
  co_return result;
}

bool HistoryCompactor::drop_old_images(Compaction& next) const {
  const auto& messages = context_.request.get_conversation().messages;
  const auto has_image = [](const dialect::Message& message) {
    return message.has_part(dialect::PartKind::image) ||
           std::ranges::any_of(message.parts, [](const dialect::Part& part) {
             return std::ranges::count(part.content, dialect::PartKind::image, &dialect::Part::kind) > 0;
           });
  };
  // Keeps the newest image and any after the last assistant message.
  const auto last_image = std::find_if(messages.rbegin(), messages.rend(), has_image);
  const auto last_assistant = std::ranges::find(messages.rbegin(), messages.rend(), dialect::Role::assistant,
                                                &dialect::Message::role);
  const auto from = messages.begin() +
                    static_cast<std::ptrdiff_t>(std::max(next.summarized_count, next.images_dropped_before));
  const auto boundary = std::max(last_image, last_assistant);
  if (boundary == messages.rend() || boundary.base() - 1 <= from ||
      std::none_of(from, boundary.base() - 1, has_image)) {
    return false;
  }
  next.images_dropped_before = static_cast<std::size_t>(boundary.base() - 1 - messages.begin());
  return true;
}

net::Task<Result<>> HistoryCompactor::reduce_history(const Action& action, Compaction& next) {
  const Tokens estimate = recovery::scale_tokens(
      estimate_input(action.compacted), context_.gateway.observations.get_token_scale(*action.target.model));
  const Tokens token_limit = action.goal.get_target_size(estimate);
  next.scale = compute_ratio(action.goal.get_input_size(estimate), estimate_input(action.compacted));
  Result<recovery::CompactionPlan> planned;
  std::optional<std::size_t> user_message_index;
  co_await context_.run_cpu_task([&] {
    const recovery::HistoryTokenCounts counts =
        recovery::count_history_tokens(context_.request.get_conversation(), next.scale);
    recovery::CompactionLimits limits{
        .keep_messages = context_.gateway.settings->policy.keep_messages,
        .max_input_tokens = token_limit,
        .summarized_count = next.summarized_count,
        .summary_tokens = recovery::scale_tokens(recovery::estimate_tokens(next.summary), next.scale)};
    planned = recovery::plan_compaction(counts, limits);
    user_message_index = counts.user_text_index;
  });
  if (!planned) {
    co_return planned.get_error();
  }
  const recovery::CompactionPlan& plan = *planned;
  next.max_result_tokens =
      plan.max_result_tokens ? std::optional{recovery::scale_tokens(*plan.max_result_tokens, 1 / next.scale)}
                             : std::nullopt;
  next.user_text_index = user_message_index < plan.split_index ? user_message_index : std::nullopt;
  if (plan.split_index <= next.summarized_count) {
    co_return Result<>{};
  }
  co_return co_await summarize(action, plan, token_limit, next);
}

net::Task<Result<>> HistoryCompactor::summarize(const Action& action, const recovery::CompactionPlan& plan,
                                                Tokens token_limit, Compaction& next) {
  if (writer_ != nullptr) {
    writer_->record_repair(Repair::compact);
  }
  const std::size_t from = std::exchange(next.summarized_count, plan.split_index);
  if (auto shared_summary = co_await cache_.await_summary_or_lock(plan.split_index)) {
    next.summary = std::move(*shared_summary);
    co_return Result<>{};
  }
  const ModelSpec& model = *action.target.model;
  const ModelSpec& summary_model =
      model.summarizer != nullptr && context_.caller.may_use(*model.summarizer) ? *model.summarizer : model;
  const ModelObservationCache& observations = context_.gateway.observations;
  Summarizer summarizer(
      context_,
      {.model = summary_model,
       .context_window = observations.get_context_window(context_.caller, summary_model),
       .length = std::min(max_summary_tokens, (token_limit - plan.retained_tokens) / 2),
       .scale = &summary_model == &model ? std::min(next.scale, ModelObservationCache::max_scale)
                                         : observations.get_token_scale(summary_model)},
      run_job_);
  std::vector<std::string> entries;
  co_await context_.run_cpu_task([&] {
    entries =
        recovery::build_transcript(context_.request.get_conversation(), from, plan.split_index, next.summary);
  });
  Result<std::string> summary = co_await summarizer.summarize(std::move(entries));
  spend_denial_ = summarizer.get_spend_denial();
  if (!summary) {
    co_return summary.get_error();
  }
  next.summary = std::move(*summary);
  co_return Result<>{};
}

net::Task<Result<>> HistoryCompactor::apply_compaction(Compaction next, const dialect::Request& current) {
  Result<> status;
  std::unique_ptr<dialect::Request> candidate;
  co_await context_.run_cpu_task([&] {
    candidate = recovery::apply_compaction(context_.request, next);
    const auto error = recovery::find_history_error(candidate->get_conversation());
    if (error && !recovery::find_history_error(context_.request.get_conversation())) {
      status = Error{"the compacted history is invalid, since " + std::string(*error)};
    } else if (candidate->get_body().size() >= current.get_body().size()) {
      status = Error{"the request would be no smaller"};
    }
    estimate_input(false);
  });
  if (status) {
    compaction_ = std::move(next);
    compacted_ = std::move(candidate);
    estimates_[1].reset();
  }
  co_return status;
}

}  // namespace tsugi::gateway
