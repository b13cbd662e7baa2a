#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "gateway/context/gateway_context.hpp"
#include "gateway/idempotency/idempotency_coordinator.hpp"
#include "net/server.hpp"

namespace tsugi::gateway {

/// Dispatches each request to the handler for its path.
class Routes final : public net::Service {
 public:
  explicit Routes(std::shared_ptr<const GatewayContext> gateway)
      : gateway_(std::move(gateway)), idempotency_(*gateway_->stores.records) {}

  net::Task<> serve(net::Exchange& exchange) override;
  std::string format_error_body(const net::LocalError& error) override;
  bool is_probe(std::string_view path) const override;

  /// Applies to later requests. Thread-safe.
  void set_context(std::shared_ptr<const GatewayContext> gateway);
  void set_draining() { draining_ = true; }

 private:
  const std::shared_ptr<const GatewayContext>& get_context();

  std::mutex mutex_;
  std::shared_ptr<const GatewayContext> gateway_;
  IdempotencyCoordinator idempotency_;
  std::atomic<const GatewayContext*> latest_ = gateway_.get();
  std::atomic<bool> draining_ = false;
};

}  // namespace tsugi::gateway
