#include "report/metrics.hpp"

#include "report/model_counters.hpp"

namespace tsugi::report {
namespace {

void record_call(ModelCounters& counters, const AttemptRecord& row) {
  counters.attempts.add(row.outcome);
  counters.attempt_time.add(row.latency);
  auto& [input, cache_read, cache_write, output] = counters.tokens;
  input.add(row.billed_usage.input.count());
  cache_read.add(row.billed_usage.cache_read.count());
  cache_write.add((row.billed_usage.cache_write + row.billed_usage.cache_write_1h).count());
  output.add(row.billed_usage.output.count());
  const std::int64_t cost = row.cost.value_or(Money{}).count();
  counters.cost.add(cost);
  if (row.is_repair_cost) {
    counters.repair_cost.add(cost);
  }
  if (row.opening_slot > 0) {
    counters.opening_slots.add();
    if (row.outcome == FailureClass::ok) {
      counters.opening_successes.add();
    }
  }
}

void record_request(ModelCounters& counters, const AttemptRecord& last_attempt, Ending ending,
                    Duration elapsed) {
  counters.requests.add(ending);
  counters.request_time.add(elapsed);
  if (last_attempt.kind == CallKind::generation && last_attempt.session.empty()) {
    counters.without_session.add();
  }
  if (ending == Ending::answered && last_attempt.attempt_number > 1) {
    counters.recovered.add();
    if (last_attempt.used_model != last_attempt.requested_model) {
      counters.fallback_answers.add();
    }
  }
}

}  // namespace

Metrics::Metrics() = default;
Metrics::~Metrics() = default;

ModelCounters& Metrics::get_counters(const std::string& label) {
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<ModelCounters>& counters = counters_[label];
  if (!counters) {
    counters = std::make_unique<ModelCounters>();
  }
  return *counters;
}

MetricsRecorder::MetricsRecorder(Metrics& metrics, const std::vector<const ModelSpec*>& configured_models)
    : other_counters_(&metrics.get_counters(std::string(other_models_label))) {
  for (const ModelSpec* model : configured_models) {
    by_address_[model] = by_name_[model->name] = &metrics.get_counters(model->name);
  }
}

ModelCounters& MetricsRecorder::find_counters(std::string_view model) const {
  const auto it = by_name_.find(model);
  return it != by_name_.end() ? *it->second : *other_counters_;
}

void MetricsRecorder::record_attempt(const ModelSpec& requested, const AttemptRecord& row,
                                     Duration elapsed) const {
  const auto it = by_address_.find(&requested);
  ModelCounters& counters = it != by_address_.end() ? *it->second : find_counters(requested.name);
  if (!row.used_model.empty()) {
    record_call(row.used_model == requested.name ? counters : find_counters(row.used_model), row);
  }
  if (row.repair) {
    counters.repairs.add(*row.repair);
  }
  if (row.repair == Repair::switch_model) {
    counters.switches.add(row.outcome);
  }
  if (row.ending && !row.parent) {
    record_request(counters, row, *row.ending, elapsed);
  }
}

void MetricsRecorder::record_rejection(const ModelSpec& model, AdmissionRejection::Cause cause) const {
  find_counters(model.name).rejections.add(cause);
}

void MetricsRecorder::record_switch_result(const ModelSpec& model,
                                           std::optional<FailureClass> outcome) const {
  find_counters(model.name).switch_results.add(outcome);
}

}  // namespace tsugi::report
