#pragma once

#include <optional>

#include "core/attempt_record.hpp"
#include "core/model.hpp"
#include "dialect/request.hpp"
#include "gateway/context/caller.hpp"
#include "gateway/context/gateway_context.hpp"
#include "net/concurrency.hpp"
#include "recovery/deployment_selector.hpp"

namespace tsugi::gateway {

inline bool is_large(const dialect::Request& request) {
  constexpr std::size_t large_size = std::size_t{512} << 10;
  return request.get_body().size() > large_size || request.estimate_parsed_size() > 4 * large_size;
}

/// Runs `task`, whose cost grows with `request`, on the thread pool if `request` is large.
inline net::Task<> run_cpu_task_for(const dialect::Request& request, std::function<void()> task) {
  if (is_large(request)) {
    co_await net::run_on_thread_pool(std::move(task));
  } else {
    task();
  }
}

/// The context of one job: a client request, or a summarization request made for one.
struct RequestContext {
  const GatewayContext& gateway;
  const Caller& caller;
  const dialect::Request& request;
  /// The requested model.
  const ModelSpec& model;
  /// The provider of the client's requested model; for a pool, the first. Only it receives the caller's key,
  /// and untagged signatures are its own.
  const ProviderSpec& requested_provider;
  /// Never null.
  net::Cancellation* cancellation;
  CallKind kind = CallKind::generation;
  RequestId id = RequestId::generate();
  std::optional<RequestId> parent_id;
  net::Deadline start_time = net::Clock::now();
  recovery::DeploymentConstraints deployments;
  /// False if the history certainly has no reasoning or signature that is specific to one provider.
  bool may_have_reasoning = true;

  /// The reply is generated output, which can be parsed, repaired and retried on another model.
  bool is_generation() const { return kind == CallKind::generation || kind == CallKind::summary; }
  bool is_streaming() const { return is_generation() && request.is_streaming(); }
  /// `other` is the requested model, or one of its deployments.
  bool is_requested_model(const ModelSpec& other) const {
    return &other == &model || other.name == model.name;
  }
  bool needs_translation(const ModelSpec& other) const {
    return is_generation() && other.provider->dialect != request.get_codec().dialect;
  }
  /// The request id without its prefix, for generated ids.
  std::string get_serial() const { return to_string(id).substr(4); }
  net::Task<> run_cpu_task(std::function<void()> task) const {
    return run_cpu_task_for(request, std::move(task));
  }

  bool is_cancelled() const { return cancellation->is_requested(); }
  Duration get_deadline() const { return caller.deadline.value_or(gateway.settings->policy.deadline); }
  Duration get_elapsed() const { return std::chrono::floor<Duration>(net::Clock::now() - start_time); }
};

}  // namespace tsugi::gateway
