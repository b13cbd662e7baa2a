#include "admission/latency_tracker.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <sstream>
#include <utility>

namespace tsugi::admission {
namespace {

constexpr std::string_view latency_format = "tsugi-latency/1";
/// Callers can name models, so the number of classes is bounded.
constexpr std::size_t max_latency_classes = 8'192;
constexpr std::size_t max_recent_latencies = 50'000;
constexpr int recent_sample_count = 10;
constexpr Duration recent_latency_ttl = std::chrono::seconds{30};

/// Boundaries of about 4,000, 32,000 and 256,000 tokens.
std::size_t get_input_class(std::size_t bytes) {
  constexpr auto bounds = std::to_array<std::size_t>({16 << 10, 128 << 10, 1 << 20});
  return std::ranges::lower_bound(bounds, bytes) - bounds.begin();
}

std::uint64_t get_caller_key(const LatencyClass& latency_class) {
  return ~latency_class.key ^ (latency_class.caller.value_or(0) * 31);
}

/// A non-streaming reply takes longer the more it may generate.
std::size_t get_output_class(const CallFeatures& features) {
  constexpr auto bounds = std::to_array<Tokens>({Tokens{256}, Tokens{4'096}});
  return features.streamed
             ? 0
             : 1 + (std::ranges::lower_bound(bounds, features.max_tokens.value_or(max_token_count)) -
                    bounds.begin());
}

}  // namespace

LatencyClass::LatencyClass(const ModelSpec& deployment, const CallFeatures& features, std::uint64_t caller_id)
    : key(std::hash<std::string>{}(deployment.provider->name)),
      caller(deployment.deployment.name.empty() ? std::nullopt : std::optional{caller_id}),
      streamed(features.streamed),
      is_normally_prompt(features.streamed && get_input_class(features.input_bytes) == 0 &&
                         features.effort == Effort::none && !features.has_hosted_tools &&
                         deployment.reasoning <= Reasoning::none) {
  for (const std::size_t part :
       {std::hash<std::string>{}(deployment.id), static_cast<std::size_t>(features.kind),
        get_input_class(features.input_bytes), get_output_class(features),
        static_cast<std::size_t>(features.effort), static_cast<std::size_t>(features.has_hosted_tools)}) {
    key = (key * 31) + part;
  }
}

void LatencyTracker::record(const LatencyClass& latency_class, LatencyPhase phase, Duration duration,
                            bool is_censored, MonotonicTime now) {
  const std::scoped_lock lock(mutex_);
  if (latency_class.caller && phase == LatencyPhase::first_output) {
    record_recent(latency_class, duration, is_censored, now);
  }
  const std::uint64_t key = latency_class.key;
  auto it = profiles_.find(key);
  if (it == profiles_.end()) {
    if (is_censored) {
      return;
    }
    if (profiles_.size() >= max_latency_classes) {
      std::erase_if(profiles_, [&](const auto& entry) {
        return !entry.second.phases[0].has_history() || entry.second.updated_at < now - std::chrono::hours{1};
      });
    }
    if (profiles_.size() >= max_latency_classes) {
      profiles_.erase(profiles_.begin());
    }
    it = profiles_.try_emplace(key).first;
  }
  Profile& profile = it->second;
  profile.phases[static_cast<std::size_t>(phase)].add(duration, is_censored);
  has_changed_ |= profile.phases[0].has_history();
  profile.updated_at = now;
}

void LatencyTracker::record_recent(const LatencyClass& latency_class, Duration duration, bool is_censored,
                                   MonotonicTime now) {
  if (recent_.size() >= max_recent_latencies) {
    recent_.clear();
  }
  const double log_ms = std::log(static_cast<double>(duration.count() + 1));
  for (const std::uint64_t key : {get_caller_key(latency_class), latency_class.key}) {
    RecentLatency& recent = recent_[key];
    if (now - recent.updated_at > recent_latency_ttl) {
      recent = {};
    }
    // One caller's slow calls count for everyone only as far as other callers' confirm them.
    const bool is_unconfirmed =
        key == latency_class.key && recent.count > 0 && log_ms > recent.log_ms + std::numbers::ln2 &&
        std::exchange(recent.last_slow_caller, latency_class.caller) == latency_class.caller;
    if (!is_unconfirmed && (!is_censored || (recent.count > 0 && log_ms > recent.log_ms))) {
      recent.updated_at = now;
      recent.count = std::min(recent.count + 1, recent_sample_count);
      recent.log_ms += (log_ms - recent.log_ms) / recent.count;
    }
  }
}

std::optional<LatencyHistogram::Quantiles> LatencyTracker::get_quantiles(std::uint64_t key,
                                                                         LatencyPhase phase) const {
  const std::scoped_lock lock(mutex_);
  const auto it = profiles_.find(key);
  return it == profiles_.end() ? std::nullopt
                               : it->second.phases[static_cast<std::size_t>(phase)].get_quantiles();
}

std::optional<Duration> LatencyTracker::get_recent_latency(const LatencyClass& latency_class,
                                                           MonotonicTime now) const {
  const std::scoped_lock lock(mutex_);
  for (const std::uint64_t key : {get_caller_key(latency_class), latency_class.key}) {
    const auto it = recent_.find(key);
    if (it != recent_.end() && it->second.count == recent_sample_count &&
        now - it->second.updated_at <= recent_latency_ttl) {
      return Duration{std::llround(std::exp(it->second.log_ms))};
    }
  }
  return std::nullopt;
}

std::optional<std::string> LatencyTracker::serialize_if_changed() {
  std::unique_lock lock(mutex_);
  if (!std::exchange(has_changed_, false)) {
    return std::nullopt;
  }
  const auto profiles = profiles_;
  lock.unlock();
  std::ostringstream out;
  out << latency_format << '\n';
  for (const auto& [key, profile] : profiles) {
    if (profile.phases[0].has_history()) {
      out << key << ' ' << profile.phases[0] << ' ' << profile.phases[1] << '\n';
    }
  }
  return std::move(out).str();
}

bool LatencyTracker::restore(const std::string& text) {
  std::istringstream in(text);
  std::string format;
  in >> format;
  std::unordered_map<std::uint64_t, Profile> profiles;
  for (std::uint64_t key = 0; in && !(in >> std::ws).eof() && in >> key;) {
    in >> profiles[key].phases[0] >> profiles[key].phases[1];
  }
  if (format != latency_format || in.fail() || profiles.size() > max_latency_classes) {
    return false;
  }
  const std::scoped_lock lock(mutex_);
  profiles_ = std::move(profiles);
  return true;
}

}  // namespace tsugi::admission
