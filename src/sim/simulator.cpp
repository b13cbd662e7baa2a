#include "sim/simulator.hpp"

#include <utility>

#include <fmt/format.h>

#include "core/text.hpp"
#include "recovery/classify.hpp"
#include "recovery/machine.hpp"
#include "recovery/stream/continuation_state.hpp"
#include "recovery/token_estimate.hpp"
#include "sim/call_plan.hpp"

namespace tsugi::sim {
namespace {

using recovery::Action;
using recovery::Outcome;
using recovery::ResumeMethod;

constexpr int blind_attempts = 5;
constexpr Duration blind_initial_backoff = std::chrono::seconds{1};

/// The provider, virtual clock and ledger of one simulated request.
class Simulation final : public recovery::Subject {
 public:
  explicit Simulation(const Scenario& scenario)
      : scenario_(scenario),
        classifier_(scenario.settings.rules),
        script_(scenario.script),
        request_(dialect::get_codec(*scenario.model), "{}") {}

  Tokens input_tokens(const ModelSpec& /*model*/, bool compacted) override {
    return get_history(compacted).compute_total();
  }
  std::string misfit(const ModelSpec& /*model*/) override { return {}; }
  bool can_compact(const ModelSpec& /*model*/, Tokens max_input_tokens) override {
    return bool{recovery::plan_compaction(scenario_.history, {.max_input_tokens = max_input_tokens})};
  }

  Outcome send(const Action& action) {
    const ModelSpec& model = *action.target.model;
    const MockRequest request = make_mock_request(action);
    const Duration timeout = get_first_output_timeout(action, request.streamed, now_);
    const Response& response = response_ = draw_response(request, timeout);
    receiver_.emplace(
        dialect::ResponseTransform{
            .from = request.dialect, .to = request_.get_codec().dialect, .id_suffix = "0"},
        continuation_->make_merger(continued_));
    Outcome outcome{.failure = receive_response(action),
                    .output_tokens = response.billed.output,
                    .timed_out = response.termination == Response::Termination::stall};
    Duration latency =
        response.first_output_delay + (response.chunk_interval * (std::ssize(response.chunks) - 1));
    if (outcome.timed_out) {
      const bool has_output = receiver_->get_reply().get_output_size() > 0;
      outcome.failure = {.kind = recovery::classify_interruption(true, has_output)};
      latency = has_output && request.streamed ? latency + model.timeouts.idle : timeout;
    }
    outcome.is_malformed = receiver_->is_malformed() && response.termination == Response::Termination::clean;
    outcome = continuation_->make_attempt_outcome(outcome, *receiver_);
    if (outcome.has_answer || outcome.made_progress()) {
      result_.text = receiver_->make_client_reply().get_text();
    }
    record_attempt({.used_model = model.name,
                    .deployment = model.deployment.name,
                    .status = response.status,
                    .outcome = outcome.failure.kind,
                    .latency = latency,
                    .sent_tokens = request.input,
                    .billed_usage = response.billed},
                   get_history(action.compacted).entries.size());
    ++result_.attempts;
    result_.submitted += request.input;
    outcome.elapsed = now_;
    return outcome;
  }

  recovery::Compacted compact(const Action& action) {
    const recovery::HistoryTokenCounts& source = get_history(action.compacted);
    const auto plan = recovery::plan_compaction(
        source, {.keep_messages = scenario_.settings.policy.keep_messages,
                 .max_input_tokens = action.goal.get_target_size(source.compute_total())});
    if (!plan) {
      return {.elapsed = now_, .error = plan.get_error()};
    }
    recovery::Compacted result{.elapsed = now_,
                               .tokens_before = source.compute_total(),
                               .tokens_after = plan->retained_tokens + scenario_.summary_tokens};
    record_attempt({.kind = CallKind::summary,
                    .used_model = action.target.model->name,
                    .deployment = action.target.model->deployment.name,
                    .status = 200,
                    .outcome = FailureClass::ok,
                    .sent_tokens = plan->dropped_tokens,
                    .billed_usage = {.input = plan->dropped_tokens, .output = scenario_.summary_tokens},
                    .is_repair_cost = true},
                   plan->split_index);
    result_.repair_input += plan->dropped_tokens;
    if (result.tokens_after >= result.tokens_before) {
      result.error = Error{"the summary is no smaller than what it replaces"};
      return result;
    }
    recovery::HistoryTokenCounts compacted_history{.fixed = source.fixed,
                                                   .entries = {{.tokens = scenario_.summary_tokens}}};
    compacted_history.entries.insert(compacted_history.entries.end(),
                                     source.entries.begin() + static_cast<std::ptrdiff_t>(plan->split_index),
                                     source.entries.end());
    compacted_ = std::move(compacted_history);
    return result;
  }

  /// Records `action` in the latest row, and advances the clock by `action.wait`.
  void record_action(const Action& action) {
    AttemptRecord& row = result_.steps.back().row;
    row.repair = action.repair;
    row.reason = action.reason;
    row.wait = action.wait;
    now_ += action.wait;
    result_.waited += action.wait;
    if (action.kind == Action::Kind::finish) {
      row.ending = action.ending;
      result_.answered = action.ending == Ending::answered;
    }
  }

  SimulationResult finish() { return std::move(result_); }

 private:
  MockRequest make_mock_request(const Action& action) {
    const ModelSpec& model = *action.target.model;
    MockRequest request{.dialect = model.provider->dialect,
                        .model = model.id,
                        .input = get_history(action.compacted).compute_total(),
                        .max_tokens = action.budget,
                        .streamed = scenario_.streamed};
    if (action.resumes) {
      continuation_->save_partial_reply(*receiver_, response_.billed);
    } else {
      stream_.emplace(request_.get_codec(), recovery::ClientStream::StreamOptions{});
      continuation_.emplace(request_, scenario_.streamed ? &*stream_ : nullptr);
      result_.text.clear();
    }
    continued_ = continuation_->make_continuation(request_, model);
    const std::string& text = result_.text;
    if (continued_.method == ResumeMethod::prefill) {
      request.reply_prefix = trim_end(text);
    } else if (continued_.method) {
      request.reply_prefix = text;
      request.overlap = text.substr(text.rfind(recovery::find_unique_suffix(text)));
    }
    request.input += request.reply_prefix.empty()
                         ? Tokens{}
                         : recovery::estimate_tokens(request.reply_prefix + request.overlap);
    return request;
  }

  /// A response whose first output would come after `timeout` is replaced with a hang.
  Response draw_response(const MockRequest& request, Duration timeout) {
    const Fault fault = script_.next_fault(request.model);
    const Response response =
        apply_latency(make_generation_response(script_.get_model_config(request.model), fault, request),
                      fault, script_.next_latency(request.model));
    return response.first_output_delay > timeout ? *make_failure_response({.kind = FaultKind::hang}, request)
                                                 : response;
  }

  Failure receive_response(const Action& action) {
    body_ = response_.join_chunks();
    if (!recovery::is_success(response_.status)) {
      return classify_failure_response(classifier_, request_.get_codec().dialect, response_);
    }
    if (response_.streamed) {
      receiver_->start_relay(*stream_).feed(body_);
    } else {
      receiver_->parse_body(body_, false);
    }
    Failure failure = receiver_->classify(classifier_, request_, action.budget);
    if (recovery::ContinuationMerger* merger = receiver_->get_merger()) {
      merger->add_usage(response_.billed.output);
    }
    return failure;
  }

  const recovery::HistoryTokenCounts& get_history(bool compacted) const {
    return compacted ? compacted_ : scenario_.history;
  }

  void record_attempt(AttemptRecord row, std::size_t message_count) {
    row.attempt_number = static_cast<int>(result_.steps.size()) + 1;
    row.start_time = WallTime{now_};
    row.requested_model = scenario_.model->name;
    now_ += row.latency;
    result_.steps.push_back({.row = std::move(row), .message_count = message_count});
  }

  const Scenario& scenario_;
  recovery::ErrorClassifier classifier_;
  Script script_;
  recovery::HistoryTokenCounts compacted_;
  /// Stands for the client's request. The history is known only by its token counts.
  dialect::Request request_;
  std::optional<recovery::ClientStream> stream_;
  std::optional<recovery::ContinuationState> continuation_;
  /// The latest attempt.
  recovery::Continuation continued_;
  Response response_;
  std::string body_;
  std::optional<recovery::ReplyReceiver> receiver_;
  Duration now_{};
  SimulationResult result_;
};

void run_classify_strategy(const Scenario& scenario, Simulation& simulation) {
  recovery::Machine machine(scenario.settings.policy,
                            {.model = scenario.model, .max_tokens = scenario.max_tokens}, simulation,
                            [] { return 1.0; });
  for (Action action = machine.start(); action.kind != Action::Kind::finish;) {
    action = action.kind == Action::Kind::send ? machine.on(simulation.send(action))
                                               : machine.on(simulation.compact(action));
    simulation.record_action(action);
  }
}

void run_blind_strategy(const Scenario& scenario, Simulation& simulation) {
  const Action retry{.target = {.model = &scenario.model->get_deployments().front()},
                     .budget = scenario.max_tokens};
  Duration backoff = blind_initial_backoff;
  for (int attempt = 1; attempt <= blind_attempts; ++attempt, backoff *= 2) {
    const Outcome outcome = simulation.send(retry);
    if (outcome.has_answer) {
      const bool complete = outcome.failure.kind == FailureClass::ok;
      simulation.record_action({.kind = Action::Kind::finish,
                                .reason = complete ? "" : "returning the truncated answer",
                                .ending = complete ? Ending::answered : Ending::truncated});
      return;
    }
    const std::string reason = fmt::format("waiting {}", to_string(backoff));
    if (attempt < blind_attempts) {
      simulation.record_action({.repair = Repair::wait, .reason = reason, .wait = backoff});
    } else {
      simulation.record_action({.kind = Action::Kind::finish,
                                .reason = reason + ", then failing",
                                .wait = backoff,
                                .ending = Ending::failed});
    }
  }
}

}  // namespace

SimulationResult simulate(const Scenario& scenario, Strategy strategy) {
  Simulation simulation(scenario);
  (strategy == Strategy::classify ? run_classify_strategy : run_blind_strategy)(scenario, simulation);
  return simulation.finish();
}

}  // namespace tsugi::sim
