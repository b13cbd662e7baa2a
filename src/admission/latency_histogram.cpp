#include "admission/latency_histogram.hpp"

#include <algorithm>
#include <cmath>
#include <istream>
#include <ostream>

namespace tsugi::admission {
namespace {

constexpr double first_bucket_ms = 16;
constexpr double buckets_per_doubling = 4;
/// At this total, all weights are halved.
constexpr float max_histogram_weight = 512;

Duration get_bucket_end(std::size_t index) {
  return Duration{
      std::llround(first_bucket_ms * std::exp2(static_cast<double>(index + 1) / buckets_per_doubling))};
}

}  // namespace

void LatencyHistogram::add(Duration duration, bool is_censored) {
  const double doublings = std::log2(std::max(static_cast<double>(duration.count()) / first_bucket_ms, 1.0));
  Bucket& bucket =
      buckets_[std::min(static_cast<std::size_t>(doublings * buckets_per_doubling), buckets_.size() - 1)];
  ++(is_censored ? bucket.censored : bucket.events);
  event_count_ = std::min(event_count_ + (is_censored ? 0 : 1), min_events);
  if (++total_weight_ >= max_histogram_weight) {
    total_weight_ /= 2;
    // However long an outage lasts, the uncensored samples keep enough weight to describe normal calls.
    float event_weight = 0;
    std::ranges::for_each(buckets_, [&](const Bucket& each) { event_weight += each.events; });
    const float event_factor = event_weight > min_events ? 0.5F : 1;
    for (Bucket& each : buckets_) {
      each = {each.events * event_factor, each.censored / 2};
    }
  }
}

std::optional<LatencyHistogram::Quantiles> LatencyHistogram::get_quantiles() const {
  if (!has_history()) {
    return std::nullopt;
  }
  // Summed from the end: the weight of the samples that lasted at least as long as each bucket.
  std::array<double, std::tuple_size_v<decltype(buckets_)> + 1> at_risk{};
  double event_weight = 0;
  for (std::size_t index = buckets_.size(); index-- > 0;) {
    at_risk[index] = at_risk[index + 1] + buckets_[index].events + buckets_[index].censored;
    event_weight += buckets_[index].events;
  }
  std::array<double, std::tuple_size_v<decltype(buckets_)>> ended{};
  double survival = 1;
  for (std::size_t index = 0; index < buckets_.size(); ++index) {
    // One extra sample at risk keeps the remnant of an old outlier from absorbing all censored weight.
    survival *= 1 - (buckets_[index].events / (at_risk[index] + 1));
    ended[index] = 1 - survival;
  }
  const auto p95_index = std::ranges::lower_bound(ended, 0.95 * ended.back()) - ended.begin();
  std::size_t p99_index = buckets_.size() - 1;
  for (double tail = buckets_[p99_index].events; p99_index > 0 && tail <= 0.01 * event_weight;) {
    tail += buckets_[--p99_index].events;
  }
  return Quantiles{get_bucket_end(p95_index), get_bucket_end(p99_index)};
}

std::ostream& operator<<(std::ostream& out, const LatencyHistogram& histogram) {
  out << histogram.event_count_;
  for (const LatencyHistogram::Bucket& bucket : histogram.buckets_) {
    out << ' ' << std::round(bucket.events * 100) / 100 << ' ' << std::round(bucket.censored * 100) / 100;
  }
  return out;
}

std::istream& operator>>(std::istream& in, LatencyHistogram& histogram) {
  const auto is_valid = [](float weight) { return weight >= 0 && weight <= 2 * max_histogram_weight; };
  histogram = {};
  in >> histogram.event_count_;
  histogram.event_count_ = std::clamp(histogram.event_count_, 0, LatencyHistogram::min_events);
  for (LatencyHistogram::Bucket& bucket : histogram.buckets_) {
    if (!(in >> bucket.events >> bucket.censored) || !is_valid(bucket.events) || !is_valid(bucket.censored)) {
      in.setstate(std::ios::failbit);
    }
    histogram.total_weight_ += bucket.events + bucket.censored;
  }
  return in;
}

}  // namespace tsugi::admission
