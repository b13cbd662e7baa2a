#include <limits>
#include <span>

#include <prometheus/text_serializer.h>

#include "report/metrics.hpp"
#include "report/model_counters.hpp"

namespace tsugi::report {
namespace {

using prometheus::ClientMetric;
using prometheus::MetricType;
using CountersByModel = std::map<std::string, std::unique_ptr<ModelCounters>, std::less<>>;

constexpr double nanodollars_per_dollar = 1e9;

double milliseconds_to_seconds(auto milliseconds) {
  return static_cast<double>(milliseconds) / 1'000;
}

/// Builds the metric families. Emits zero-valued series, or `increase` would miss their first event.
class MetricFamilyBuilder {
 public:
  explicit MetricFamilyBuilder(const CountersByModel& counters) : counters_(counters) {}

  void add_counter(std::string_view name, std::string_view help, AtomicCounter ModelCounters::* member,
                   double divisor = 1) {
    begin_family(name, help, MetricType::Counter);
    for (const auto& [model, counters] : counters_) {
      add_series({{"model", model}}).counter.value =
          static_cast<double>((*counters.*member).get_value()) / divisor;
    }
  }

  /// A counter whose index is past the end of `values` is labelled "none".
  template <class Counts>
  void add_counter(std::string_view name, std::string_view help, Counts ModelCounters::* member,
                   const std::string& label, std::span<const std::string_view> values) {
    begin_family(name, help, MetricType::Counter);
    for (const auto& [model, counters] : counters_) {
      const Counts& counts = *counters.*member;
      for (std::size_t index = 0; index < counts.size(); ++index) {
        const std::string value(index < values.size() ? values[index] : "none");
        add_series({{"model", model}, {label, value}}).counter.value =
            static_cast<double>(counts[index].get_value());
      }
    }
  }

  void add_histogram(std::string_view name, std::string_view help, LatencyHistogram ModelCounters::* member) {
    begin_family(name, help, MetricType::Histogram);
    for (const auto& [model, counters] : counters_) {
      const LatencyHistogram& histogram = *counters.*member;
      ClientMetric::Histogram& out = add_series({{"model", model}}).histogram;
      for (std::size_t index = 0; index < histogram.buckets.size(); ++index) {
        out.sample_count += histogram.buckets[index].get_value();
        out.bucket.push_back(
            {out.sample_count, index < LatencyHistogram::bounds_ms.size()
                                   ? milliseconds_to_seconds(LatencyHistogram::bounds_ms[index])
                                   : std::numeric_limits<double>::infinity()});
      }
      out.sample_sum = milliseconds_to_seconds(histogram.sum_ms.get_value());
    }
  }

  void add_breaker_gauges(
      const std::vector<admission::UpstreamHealthTracker::HealthSnapshot>& health_snapshots) {
    constexpr auto states = get_names(admission::BreakerState{});
    std::map<std::string_view, std::array<int, states.size()>> counts;
    for (const auto& entry : counters_) {
      counts[entry.first] = {};
    }
    for (const auto& snapshot : health_snapshots) {
      const std::string_view model =
          counts.contains(snapshot.model) ? std::string_view{snapshot.model} : other_models_label;
      ++counts[model].at(static_cast<std::size_t>(snapshot.breaker));
    }
    begin_family("tsugi_breakers", "Circuit breakers in each state. A model has one for each key.",
                 MetricType::Gauge);
    for (const auto& [model, by_state] : counts) {
      for (std::size_t state = 0; state < states.size(); ++state) {
        add_series({{"model", std::string(model)}, {"state", std::string(states[state])}}).gauge.value =
            by_state[state];
      }
    }
  }

  /// A family of one series, with no labels.
  void add_scalar(std::string_view name, std::string_view help, double value,
                  MetricType type = MetricType::Gauge) {
    begin_family(name, help, type);
    ClientMetric& series = add_series({});
    (type == MetricType::Gauge ? series.gauge.value : series.counter.value) = value;
  }

  std::string serialize() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  void begin_family(std::string_view name, std::string_view help, MetricType type) {
    families_.push_back({std::string(name), std::string(help), type, {}});
  }
  ClientMetric& add_series(std::vector<ClientMetric::Label> labels) {
    ClientMetric& series = families_.back().metric.emplace_back();
    series.label = std::move(labels);
    return series;
  }

  const CountersByModel& counters_;
  std::vector<prometheus::MetricFamily> families_;
};

void add_request_metrics(MetricFamilyBuilder& builder) {
  builder.add_counter("tsugi_requests_total", "Requests by the model asked for and how they ended.",
                      &ModelCounters::requests, "ending", get_names(Ending{}));
  builder.add_counter("tsugi_rescued_requests_total", "Requests answered after a repair.",
                      &ModelCounters::recovered);
  builder.add_counter("tsugi_fallback_answers_total", "Requests for this model that a fallback answered.",
                      &ModelCounters::fallback_answers);
  builder.add_counter("tsugi_requests_without_session_total", "Generation requests that named no session.",
                      &ModelCounters::without_session);
  builder.add_histogram("tsugi_request_duration_seconds", "From arrival to the end of the last attempt.",
                        &ModelCounters::request_time);
  builder.add_counter("tsugi_repairs_total", "Repairs by the model asked for.", &ModelCounters::repairs,
                      "repair", get_names(Repair{}));
  builder.add_counter("tsugi_switches_total",
                      "Switches by the model asked for and the class that caused them.",
                      &ModelCounters::switches, "class", get_names(FailureClass{}));
}

void add_attempt_metrics(MetricFamilyBuilder& builder) {
  builder.add_counter("tsugi_switch_results_total",
                      "First attempts after a switch, by the new model and class.",
                      &ModelCounters::switch_results, "class", get_names(FailureClass{}));
  builder.add_counter("tsugi_attempts_total", "Calls to providers by the model used and class.",
                      &ModelCounters::attempts, "class", get_names(FailureClass{}));
  builder.add_histogram("tsugi_attempt_duration_seconds", "The length of calls to providers.",
                        &ModelCounters::attempt_time);
  builder.add_counter("tsugi_holds_total", "Calls that flow control did not let out.",
                      &ModelCounters::rejections, "cause", get_names(AdmissionRejection::Cause{}));
  builder.add_counter("tsugi_tokens_total", "Billed tokens by the model used.", &ModelCounters::tokens,
                      "kind", make_names("input", "cache_read", "cache_write", "output"));
  builder.add_counter("tsugi_cost_usd_total", "The cost of calls to models that have a price.",
                      &ModelCounters::cost, nanodollars_per_dollar);
  builder.add_counter("tsugi_repair_cost_usd_total", "The part of the cost that went to repairs.",
                      &ModelCounters::repair_cost, nanodollars_per_dollar);
  builder.add_counter("tsugi_opening_slots_total", "Session opening slots used.",
                      &ModelCounters::opening_slots);
  builder.add_counter("tsugi_opening_successes_total", "Forced calls that succeeded.",
                      &ModelCounters::opening_successes);
}

/// Unknown spend is omitted, never reported as zero.
void add_spend_metrics(MetricFamilyBuilder& builder, const GaugeValues& gauges) {
  builder.add_scalar("tsugi_spend_unreadable", "1 if the spend cannot be read.", gauges.spend ? 0 : 1);
  if (const auto& spend = gauges.spend) {
    builder.add_scalar("tsugi_spend_today_usd", "Spent today by all that share the store.",
                       to_dollars(spend->spent));
    builder.add_scalar("tsugi_spend_reserved_usd", "Set aside for calls under way.",
                       to_dollars(spend->reserved));
    builder.add_scalar("tsugi_spend_stopped", "1 if the operator has stopped spending.",
                       spend->stopped ? 1 : 0);
  }
  if (gauges.limit) {
    builder.add_scalar("tsugi_spend_limit_usd", "The daily limit.", to_dollars(*gauges.limit));
  }
}

}  // namespace

std::string Metrics::format_text(const GaugeValues& gauges) const {
  const std::scoped_lock lock(mutex_);
  MetricFamilyBuilder builder(counters_);
  add_request_metrics(builder);
  add_attempt_metrics(builder);
  builder.add_breaker_gauges(gauges.health_snapshots);
  add_spend_metrics(builder, gauges);
  builder.add_scalar("tsugi_ledger_dropped_rows_total", "Rows that the ledger could not write.",
                     static_cast<double>(gauges.dropped_rows), MetricType::Counter);
  return builder.serialize();
}

}  // namespace tsugi::report
