#include "gateway/context/model_observation_cache.hpp"

#include <algorithm>

namespace tsugi::gateway {
namespace {

/// Callers control the keys, so each map is cleared at this size.
constexpr std::size_t max_observation_entries = 50'000;
/// A server may be restarted with a larger context window.
constexpr std::chrono::hours context_window_ttl{1};
constexpr std::chrono::milliseconds sample_interval{200};
/// Below this, the chat template's tokens would dominate the ratio.
constexpr Tokens min_sample_tokens{200};

template <class Map>
auto& emplace_bounded(Map& map, const typename Map::key_type& key, typename Map::mapped_type initial) {
  if (map.size() >= max_observation_entries) {
    map.clear();
  }
  return map.try_emplace(key, initial).first->second;
}

std::uint64_t hash_account(const Caller& caller, UpstreamTarget target) {
  const std::hash<std::string_view> hash;
  return hash_provider_key(caller, target) ^ (hash(target.model->name) * 3) ^
         (hash(target.model->deployment.name) * 7) ^ (caller.key != nullptr ? hash(caller.key->name) * 5 : 0);
}

}  // namespace

ModelObservationCache::CallerObservation ModelObservationCache::find(const Caller& caller,
                                                                     const ModelSpec& model) const {
  if (!has_callers_.load(std::memory_order_relaxed)) {
    return {};
  }
  const std::string key = caller.make_scoped_key("learned", format_target_name(model));
  const std::scoped_lock lock(mutex_);
  const auto it = callers_.find(key);
  return it == callers_.end() ? CallerObservation{} : it->second;
}

ModelObservationCache::CallerObservation& ModelObservationCache::get_or_insert(const Caller& caller,
                                                                               const ModelSpec& model) {
  has_callers_ = true;
  return emplace_bounded(callers_, caller.make_scoped_key("learned", format_target_name(model)), {});
}

std::optional<Tokens> ModelObservationCache::get_context_window(const Caller& caller,
                                                                const ModelSpec& model) const {
  const CallerObservation entry = find(caller, model);
  return entry.context_window && Clock::now() - entry.observed_at < context_window_ttl ? entry.context_window
                                                                                       : model.context_window;
}

void ModelObservationCache::record_context_window(const Caller& caller, const ModelSpec& model,
                                                  Tokens context_window) {
  const std::scoped_lock lock(mutex_);
  CallerObservation& entry = get_or_insert(caller, model);
  entry.context_window = context_window;
  entry.observed_at = Clock::now();
}

void ModelObservationCache::record_accepted_input(const Caller& caller, const ModelSpec& model,
                                                  Tokens input) {
  if (const auto entry = find(caller, model).context_window; entry && *entry < input) {
    const std::scoped_lock lock(mutex_);
    get_or_insert(caller, model).context_window.reset();
  }
}

bool ModelObservationCache::has_compacted(const Caller& caller, const ModelSpec& model) const {
  return find(caller, model).compacted;
}

void ModelObservationCache::record_compaction(const Caller& caller, const ModelSpec& model) {
  const std::scoped_lock lock(mutex_);
  get_or_insert(caller, model).compacted = true;
}

double ModelObservationCache::get_token_scale(const ModelSpec& model) const {
  const std::scoped_lock lock(mutex_);
  const auto it = scales_.find(model.name);
  return it == scales_.end() ? 1 : it->second;
}

std::optional<double> ModelObservationCache::get_account_factor(const Caller& caller,
                                                                UpstreamTarget target) const {
  const std::uint64_t key = hash_account(caller, target);
  const std::scoped_lock lock(mutex_);
  const auto it = account_factors_.find(key);
  return it == account_factors_.end() ? std::nullopt : std::optional{it->second.factor};
}

void ModelObservationCache::record_account_factor(const Caller& caller, UpstreamTarget target,
                                                  double factor) {
  // A provider serves some calls at a lower tier under load, so a lower factor applies only after this TTL.
  constexpr std::chrono::hours factor_ttl{1};
  const std::uint64_t key = hash_account(caller, target);
  const AccountFactor latest{.factor = factor, .observed_at = Clock::now()};
  const std::scoped_lock lock(mutex_);
  AccountFactor& entry = emplace_bounded(account_factors_, key, latest);
  if (factor >= entry.factor || latest.observed_at - entry.observed_at > factor_ttl) {
    entry = latest;
  }
}

bool ModelObservationCache::try_acquire_sample() {
  const Clock::time_point now = Clock::now();
  Clock::time_point due = next_sample_.load(std::memory_order_relaxed);
  return now >= due && next_sample_.compare_exchange_strong(due, now + sample_interval);
}

void ModelObservationCache::record_token_count(const ModelSpec& model, Tokens estimated, Tokens counted) {
  constexpr double weight = 0.25;
  if (estimated < min_sample_tokens) {
    return;
  }
  const double ratio = std::clamp(
      static_cast<double>(counted.count()) / static_cast<double>(estimated.count()), 0.5, max_scale);
  const std::scoped_lock lock(mutex_);
  double& scale = emplace_bounded(scales_, model.name, ratio);
  scale += weight * (ratio - scale);
}

}  // namespace tsugi::gateway
