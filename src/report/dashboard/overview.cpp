#include "report/dashboard/overview.hpp"

#include "json/writer.hpp"

namespace tsugi::report {
namespace {

/// Omits zero counts.
template <NamedEnum Enum>
void write_counts(json::Writer& out, std::string_view key,
                  const std::array<std::int64_t, enum_count<Enum>>& counts) {
  out.begin_object(key);
  for (std::size_t index = 0; index < counts.size(); ++index) {
    if (counts.at(index) > 0) {
      out.add_member(name(static_cast<Enum>(index)), counts.at(index));
    }
  }
  out.end_object();
}

void write_totals(json::Writer& out, const ActivityTotals& totals) {
  out.begin_object();
  write_counts<Ending>(out, "endings", totals.endings);
  write_counts<FailureClass>(out, "classes", totals.classes);
  out.add_member("rescued", totals.recovered)
      .add_member("on_fallback", totals.fallback_count)
      .add_member("slots_used", totals.slots_used)
      .add_member("forced_ok", totals.pinned_successes)
      .add_member("unpriced_calls", totals.unpriced_calls)
      .add_member("cost_usd", to_dollars(totals.cost))
      .add_member("repair_cost_usd", to_dollars(totals.repair_cost))
      .end_object();
}

void write_models(json::Writer& out, const ActivityTotals& total) {
  out.begin_array("models");
  for (const auto& [model, totals] : total.models) {
    out.begin_object()
        .add_member("name", model)
        .add_member("calls", totals.calls)
        .add_member("failures", totals.failures)
        .add_member("stood_in", totals.served_as_fallback)
        .add_member("moved_away", totals.served_by_fallback)
        .add_member("latency_ms", totals.latency.count())
        .add_member("cost_usd", to_dollars(totals.cost))
        .end_object();
  }
  out.end_array();
}

void write_health(json::Writer& out,
                  const std::vector<admission::UpstreamHealthTracker::HealthSnapshot>& health_snapshots) {
  out.begin_array("lanes");
  for (const auto& snapshot : health_snapshots) {
    out.begin_object().add_member("model", snapshot.model).add_member("breaker", name(snapshot.breaker));
    if (snapshot.cached_error) {
      out.add_member("refusal", name(*snapshot.cached_error));
    }
    out.end_object();
  }
  out.end_array();
}

}  // namespace

std::string Overview::to_json() const {
  std::string text;
  json::Writer out(text);
  out.begin_object()
      .add_member("complete", activity.complete)
      .add_member("start", activity.start.time_since_epoch().count())
      .add_member("bar_ms", activity.bar_width.count())
      .add_member("has_opening", has_session_opening)
      .add_member("spend", json::Raw{spend_json});
  write_totals(out.add_key("total"), activity.total);
  write_totals(out.add_key("today"), activity.today);
  write_models(out, activity.total);
  write_health(out, health_snapshots);
  out.begin_array("bars");
  for (const ActivityTotals& bar : activity.bars) {
    write_totals(out, bar);
  }
  out.end_array().end_object();
  return text;
}

}  // namespace tsugi::report
