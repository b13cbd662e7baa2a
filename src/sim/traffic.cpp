// Calls the policy in the order of the gateway's `Job`, `HedgeRace` and `AttemptPermit`.

#include "sim/traffic.hpp"

#include <algorithm>
#include <list>
#include <map>
#include <utility>

#include "sim/call_plan.hpp"
#include "sim/event_queue.hpp"
#include "sim/simulated_gateway.hpp"

namespace tsugi::sim {
namespace {

constexpr Duration overdue_check_interval{100};
/// Follows a check at which the machine allowed no hedge.
constexpr Duration hedge_retry_interval{500};

struct TrafficEvent {
  enum class Kind : std::uint8_t { arrival, send, first_output, call_end, overdue_check };

  int request_index = 0;
  Kind kind = Kind::arrival;
  int call_id = 0;

  auto operator<=>(const TrafficEvent&) const = default;
};

struct TrafficCall {
  int id;
  recovery::Action send;
  SimulatedRequest::HealthCall health_call;
  admission::CallMonitor monitor;
  Duration start_time;
  CallPlan plan;
  Tokens received_tokens;
  /// It ran to the end of `plan`, and was not cancelled.
  bool has_ended = false;
  /// For the attempt: the result of its latest overdue check, and the earliest time of the next.
  std::optional<admission::RequestHealthState::Overdue> overdue;
  Duration next_check_time{};

  bool has_answer() const { return has_ended && plan.failure.kind == FailureClass::ok; }
};

struct TrafficRequest final : SimulatedRequest {
  using SimulatedRequest::SimulatedRequest;

  int index = 0;
  bool is_warm_up = false;
  bool has_caller_fault = false;
  /// Output of earlier attempts that the client has received.
  Tokens delivered_tokens;
  std::optional<TrafficCall> attempt;
  std::list<TrafficCall> hedges;

  bool is_measured() const { return !is_warm_up && !has_caller_fault; }
};

class TrafficSimulator {
 public:
  TrafficSimulator(const Scenario& scenario, bool allows_hedging)
      : scenario_(scenario),
        traffic_(*scenario.traffic),
        classifier_(scenario.settings.rules),
        script_(scenario.script),
        gateway_{.scenario = scenario,
                 .config = scenario.settings.health,
                 .generator = std::mt19937_64(static_cast<std::uint64_t>(traffic_.seed))} {
    gateway_.config.hedging.enabled &= allows_hedging;
    // Models have the same default seed, but their faults and latencies must be independent.
    for (auto& [id, model] : script_.models) {
      for (std::mt19937_64* generator : {&model.faults.generator, &model.latency_generator}) {
        generator->seed((*generator)() ^ gateway_.generator());
      }
    }
    if (traffic_.outage_duration > Duration{}) {
      result_.failback_delay.emplace();
    }
  }

  TrafficResult run() {
    queue_.push({}, {});
    while (finished_count_ < traffic_.request_count) {
      const TrafficEvent event = queue_.pop();
      if (event.kind == Kind::arrival) {
        add_request(event.request_index);
      } else if (const auto it = requests_.find(event.request_index); it != requests_.end()) {
        handle_event(it->second, event);
        if (!it->second.get_send_delay()) {
          record_result(it->second);
          requests_.erase(it);
        }
      }
    }
    std::ranges::sort(result_.latencies);
    return std::move(result_);
  }

 private:
  using Kind = TrafficEvent::Kind;

  Duration get_arrival_time(int index) const {
    return std::chrono::floor<Duration>(std::chrono::milliseconds{1'000} * index / traffic_.rate);
  }
  Duration get_outage_start() const {
    return get_arrival_time(traffic_.warm_up_count) + traffic_.outage_start;
  }
  Duration get_outage_end() const { return get_outage_start() + traffic_.outage_duration; }

  void add_request(int index) {
    const int caller = index % traffic_.caller_count;
    TrafficRequest& request =
        requests_.try_emplace(index, gateway_, gateway_.now, caller, gateway_.generator()).first->second;
    request.index = index;
    request.is_warm_up = index < traffic_.warm_up_count;
    request.has_caller_fault = !request.is_warm_up && traffic_.caller_fault && caller == 0;
    result_.request_count += request.is_measured() ? 1 : 0;
    queue_.push(gateway_.now, {index, Kind::send});
    if (result_.request_count < traffic_.request_count) {
      queue_.push(get_arrival_time(index + 1), {index + 1, Kind::arrival});
    }
  }

  void record_result(const TrafficRequest& request) {
    finished_count_ += request.is_measured() ? 1 : 0;
    if (request.is_measured() && request.action.ending == Ending::answered) {
      result_.latencies.push_back(request.get_elapsed());
    }
  }

  /// Events of a call that was cancelled have no effect.
  void handle_event(TrafficRequest& request, const TrafficEvent& event) {
    if (event.kind == Kind::send) {
      send_attempt(request);
      return;
    }
    if (!request.attempt) {
      return;
    }
    if (receive_output(request, *request.attempt)) {
      cancel_hedges(request);
    }
    const auto hedge = std::ranges::find(request.hedges, event.call_id, &TrafficCall::id);
    if (hedge != request.hedges.end()) {
      hedge->has_ended = event.kind == Kind::call_end;
      if (receive_output(request, *hedge) || hedge->has_answer()) {
        adopt_hedge(request, hedge);
      } else {
        end_hedge(request, hedge);
      }
    } else if (event.call_id == request.attempt->id && event.kind == Kind::overdue_check) {
      check_overdue(request);
      schedule_check(request);
    } else if (event.call_id == request.attempt->id && event.kind == Kind::call_end) {
      request.attempt->has_ended = true;
      const FailureClass kind = request.attempt->plan.failure.kind;
      if (kind == FailureClass::ok || kind == FailureClass::invalid_request ||
          kind == FailureClass::content_blocked) {
        cancel_hedges(request);
      }
    }
    if (request.attempt->has_ended && request.hedges.empty()) {
      finish_attempt(request);
    }
  }

  void schedule_send(const TrafficRequest& request) {
    if (const auto delay = request.get_send_delay()) {
      queue_.push(gateway_.now + *delay, {request.index, Kind::send});
    }
  }

  void schedule_check(const TrafficRequest& request) {
    queue_.push(overdue_check_interval * ((gateway_.now / overdue_check_interval) + 1),
                {request.index, Kind::overdue_check, request.attempt->id});
  }

  void send_attempt(TrafficRequest& request) {
    if (auto health_call = request.try_admit()) {
      request.attempt.emplace(start_call(request, request.action, std::move(*health_call)));
      schedule_check(request);
    } else {
      schedule_send(request);
    }
  }

  TrafficCall start_call(const TrafficRequest& request, const recovery::Action& send,
                         SimulatedRequest::HealthCall health_call) {
    const Duration now = gateway_.now;
    TrafficCall call{
        .id = ++last_call_id_,
        .send = send,
        .health_call = std::move(health_call),
        .monitor = {gateway_.latency, gateway_.make_latency_class(*send.target.model), gateway_.get_time()},
        .start_time = now,
        .plan = draw_call_plan(request, send)};
    if (call.plan.event_count > 0) {
      queue_.push(now + call.plan.first_output_time, {request.index, Kind::first_output, call.id});
    }
    queue_.push(now + call.plan.duration, {request.index, Kind::call_end, call.id});
    if (request.is_measured()) {
      ++result_.call_count;
      result_.hedge_count += send.repair == Repair::hedge ? 1 : 0;
      if (send.target.model->name != scenario_.model->name) {
        ++result_.fallback_call_count;
        if (result_.failback_delay) {
          result_.failback_delay = std::max(*result_.failback_delay, now - get_outage_end());
        }
      }
    }
    return call;
  }

  CallPlan draw_call_plan(const TrafficRequest& request, const recovery::Action& send) {
    const ModelSpec& model = *send.target.model;
    const bool is_requested_model = model.name == scenario_.model->name;
    Fault fault;
    if (request.has_caller_fault) {
      fault = *traffic_.caller_fault;
    } else if (is_requested_model && gateway_.now >= get_outage_start() && gateway_.now < get_outage_end()) {
      fault = traffic_.outage_fault;
    } else if (!request.is_warm_up) {
      fault = script_.next_fault(model.id);
    }
    Duration latency = script_.next_latency(model.id);
    if (is_requested_model && (!request.is_warm_up || traffic_.slow_calls.in_warm_up) &&
        gateway_.draw_uniform() < traffic_.slow_calls.rate) {
      latency *= traffic_.slow_calls.factor;
    }
    const Tokens prefix =
        request.delivered_tokens + (request.attempt ? request.attempt->received_tokens : Tokens{});
    MockModelConfig config = script_.get_model_config(model.id);
    config.answer_tokens = std::max(config.answer_tokens - prefix, Tokens{1});
    return make_call_plan(classifier_, config,
                          {.dialect = model.provider->dialect,
                           .model = model.id,
                           .input = scenario_.history.compute_total() + prefix,
                           .max_tokens = send.budget,
                           .streamed = scenario_.streamed},
                          fault, latency,
                          get_first_output_timeout(send, scenario_.streamed, request.get_elapsed()),
                          model.timeouts.idle);
  }

  /// Processes the output events that are due, and returns true if there were any. Only the first has an
  /// entry in the queue, since the others change no shared state.
  bool receive_output(TrafficRequest& request, TrafficCall& call) {
    const Tokens previous_tokens = call.received_tokens;
    for (; call.received_tokens.count() < call.plan.event_count; call.received_tokens += Tokens{1}) {
      const Duration time = call.start_time + call.plan.first_output_time +
                            (call.plan.event_interval * call.received_tokens.count());
      if (time > gateway_.now) {
        break;
      }
      call.monitor.on_activity(admission::StreamActivity::text, admission::MonotonicTime{time});
      if (call.health_call.is_probe) {
        request.health.report(call.health_call, {.failure = Failure{}}, gateway_.get_time());
      }
    }
    return call.received_tokens > previous_tokens;
  }

  void check_overdue(TrafficRequest& request) {
    TrafficCall& attempt = *request.attempt;
    const admission::MonotonicTime now = gateway_.get_time();
    if (gateway_.now < attempt.next_check_time) {
      return;
    }
    if (!attempt.has_ended) {
      attempt.overdue = request.health.check_overdue(attempt.health_call, attempt.monitor, now);
    }
    bool is_silent = attempt.overdue.has_value();
    for (TrafficCall& hedge : request.hedges) {
      is_silent &= request.health.check_overdue(hedge.health_call, hedge.monitor, now).has_value();
    }
    if (is_silent && request.health.try_acquire_hedge(attempt.health_call, *attempt.overdue, now) &&
        !try_start_hedge(request)) {
      request.health.refund_hedge(attempt.health_call, *attempt.overdue, now);
    }
  }

  bool try_start_hedge(TrafficRequest& request) {
    TrafficCall& attempt = *request.attempt;
    const auto send = request.machine.on(recovery::Overdue{
        .elapsed = request.get_elapsed(),
        .has_history = attempt.overdue->has_history,
        .is_degraded = attempt.overdue->is_degraded,
        .stalled_output =
            attempt.received_tokens > Tokens{} ? std::optional{attempt.received_tokens} : std::nullopt});
    if (!send) {
      attempt.next_check_time = gateway_.now + hedge_retry_interval;
      return false;
    }
    SimulatedRequest::HealthCall health_call = request.make_health_call(*send);
    if (request.health.admit(health_call, gateway_.get_time(), [] { return true; })) {
      request.machine.on(recovery::HedgeEnded{.target = send->target, .elapsed = request.get_elapsed()});
      return false;
    }
    request.hedges.push_back(start_call(request, *send, std::move(health_call)));
    return true;
  }

  /// Records the latency and result of `call`, which has ended or is cancelled now.
  void settle_call(TrafficRequest& request, TrafficCall& call) {
    const admission::MonotonicTime end_time{std::min(gateway_.now, call.start_time + call.plan.duration)};
    if (call.has_answer()) {
      call.monitor.on_answer(end_time);
    } else if (!call.has_ended || call.plan.timed_out || call.plan.failure.kind == FailureClass::timeout) {
      call.monitor.on_abandonment(end_time);
    }
    request.health.report(call.health_call, {.failure = get_failure(call)}, gateway_.get_time());
  }

  static std::optional<Failure> get_failure(const TrafficCall& call) {
    return call.has_ended ? std::optional{call.plan.failure} : std::nullopt;
  }

  void end_hedge(TrafficRequest& request, std::list<TrafficCall>::iterator hedge) {
    settle_call(request, *hedge);
    request.machine.on(recovery::HedgeEnded{.target = hedge->send.target,
                                            .was_sent = true,
                                            .elapsed = request.get_elapsed(),
                                            .failure = get_failure(*hedge)});
    request.hedges.erase(hedge);
  }

  void cancel_hedges(TrafficRequest& request) {
    while (!request.hedges.empty()) {
      end_hedge(request, request.hedges.begin());
    }
  }

  void adopt_hedge(TrafficRequest& request, std::list<TrafficCall>::iterator hedge) {
    TrafficCall winner = std::move(*hedge);
    request.hedges.erase(hedge);
    cancel_hedges(request);
    settle_call(request, *request.attempt);
    const Tokens output_tokens = request.attempt->received_tokens;
    request.delivered_tokens += output_tokens;
    request.set_action(
        request.machine.on(recovery::HedgeWon{winner.send, request.get_elapsed(), output_tokens}));
    request.attempt.emplace(std::move(winner));
    schedule_check(request);
  }

  void finish_attempt(TrafficRequest& request) {
    using enum recovery::OutputProgress;
    TrafficCall& call = *request.attempt;
    settle_call(request, call);
    request.delivered_tokens += call.received_tokens;
    const auto earlier_progress = request.delivered_tokens > Tokens{} ? sent_earlier : none;
    request.set_action(request.machine.on(recovery::Outcome{
        .failure = call.plan.failure,
        .elapsed = request.get_elapsed(),
        .output_tokens = call.received_tokens,
        .has_answer = call.has_answer(),
        .progress = call.received_tokens > Tokens{} ? sent : earlier_progress,
        .timed_out = call.plan.timed_out,
        .is_malformed = call.plan.is_malformed,
        .is_isolated = !call.has_answer() && request.is_isolated_failure(call.health_call)}));
    request.attempt.reset();
    schedule_send(request);
  }

  const Scenario& scenario_;
  const TrafficScenario& traffic_;
  recovery::ErrorClassifier classifier_;
  Script script_;
  SimulatedGateway gateway_;
  EventQueue<TrafficEvent> queue_{gateway_.now};
  /// The unfinished requests, by index.
  std::map<int, TrafficRequest> requests_;
  int last_call_id_ = 0;
  /// Counts measured requests only.
  int finished_count_ = 0;
  TrafficResult result_;
};

}  // namespace

std::optional<Duration> TrafficResult::get_percentile(int percent) const {
  const auto rank = static_cast<std::size_t>(std::max(((request_count * percent) + 99) / 100, 1));
  return rank <= latencies.size() ? std::optional{latencies[rank - 1]} : std::nullopt;
}

TrafficResult simulate_traffic(const Scenario& scenario, bool allows_hedging) {
  return TrafficSimulator(scenario, allows_hedging).run();
}

}  // namespace tsugi::sim
