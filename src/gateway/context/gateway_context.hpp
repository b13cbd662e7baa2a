#pragma once

#include <memory>

#include "admission/upstream_health_tracker.hpp"
#include "config/settings.hpp"
#include "gateway/context/latency_file.hpp"
#include "gateway/context/model_observation_cache.hpp"
#include "gateway/context/stores.hpp"
#include "net/resource_quota.hpp"
#include "recovery/classifier/error_classifier.hpp"
#include "report/dashboard/activity.hpp"
#include "report/metrics.hpp"
#include "store/ledger/ledger.hpp"

namespace tsugi::gateway {

/// State that survives a reload. The stores are opened once, with the initial settings.
struct ProcessState {
  explicit ProcessState(const config::Settings& initial)
      : ledger(initial.store.path),
        stores(open_stores(initial, StoreUser::gateway)),
        buffer_quota(std::make_shared<net::ResourceQuota>(initial.server.limits.max_buffered_bytes)),
        latency_file(initial.store.path.string() + ".latency", latency) {}

  store::Ledger ledger;
  Stores stores;
  /// Bytes of open requests and their replies.
  std::shared_ptr<net::ResourceQuota> buffer_quota;

  ModelObservationCache observations;
  admission::UpstreamHealthTracker health;
  admission::LatencyTracker latency;
  LatencyFile latency_file;
  report::Metrics metrics;
  report::ActivityCache activity;
};

/// Every configured model, resolved for each client dialect.
std::vector<const ModelSpec*> list_configured_models(const config::Settings& settings);

/// One settings snapshot, the objects derived from it, and references to the process state.
struct GatewayContext {
  GatewayContext(std::shared_ptr<const config::Settings> snapshot, ProcessState& state)
      : settings(std::move(snapshot)), classifier(settings->rules), process(state) {}

  std::shared_ptr<const config::Settings> settings;
  recovery::ErrorClassifier classifier;
  ProcessState& process;
  store::Ledger& ledger = process.ledger;
  Stores& stores = process.stores;

  ModelObservationCache& observations = process.observations;
  admission::UpstreamHealthTracker& health = process.health;
  report::MetricsRecorder metrics{process.metrics, list_configured_models(*settings)};
};

}  // namespace tsugi::gateway
