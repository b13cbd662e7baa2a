#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

#include "core/model.hpp"
#include "gateway/context/caller.hpp"

namespace tsugi::gateway {

/// Context windows, token ratios and price factors observed in providers' responses. Thread-safe.
class ModelObservationCache {
 public:
  /// A larger ratio of count to estimate comes from non-text input.
  static constexpr double max_scale = 8;

  /// The context window reported to `caller`, or else the configured one. Stored per caller, since plans and
  /// beta headers change it.
  std::optional<Tokens> get_context_window(const Caller& caller, const ModelSpec& model) const;
  void record_context_window(const Caller& caller, const ModelSpec& model, Tokens context_window);

  /// The model held `input` tokens, its output included, which invalidates a smaller observed context window.
  void record_accepted_input(const Caller& caller, const ModelSpec& model, Tokens input);

  bool has_compacted(const Caller& caller, const ModelSpec& model) const;
  void record_compaction(const Caller& caller, const ModelSpec& model);

  /// Ratio of the model's token count to the estimate.
  double get_token_scale(const ModelSpec& model) const;
  /// Estimating costs more than a successful call, so only a few calls per second are sampled.
  bool try_acquire_sample();
  void record_token_count(const ModelSpec& model, Tokens estimated, Tokens counted);

  /// The unrequested multiplier on list prices at which this caller's calls to `target` were recently billed.
  std::optional<double> get_account_factor(const Caller& caller, UpstreamTarget target) const;
  void record_account_factor(const Caller& caller, UpstreamTarget target, double factor);

 private:
  using Clock = std::chrono::steady_clock;

  struct CallerObservation {
    std::optional<Tokens> context_window;
    bool compacted = false;
    Clock::time_point observed_at;
  };

  struct AccountFactor {
    double factor = 1;
    Clock::time_point observed_at;
  };

  CallerObservation find(const Caller& caller, const ModelSpec& model) const;
  /// Requires `mutex_` to be locked.
  CallerObservation& get_or_insert(const Caller& caller, const ModelSpec& model);

  mutable std::mutex mutex_;
  std::unordered_map<std::string, CallerObservation> callers_;
  std::unordered_map<std::string, double> scales_;
  std::unordered_map<std::uint64_t, AccountFactor> account_factors_;
  /// Atomic so that the fast path takes no lock.
  std::atomic<bool> has_callers_ = false;
  std::atomic<Clock::time_point> next_sample_{};
};

}  // namespace tsugi::gateway
