#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "net/server.hpp"
#include "sim/response.hpp"

namespace tsugi::sim {

/// A provider that injects the faults of its `Script`. Accepts any API key and model name.
class MockProvider final : public net::Service {
 public:
  explicit MockProvider(Script script) : script_(std::move(script)) {}

  net::Task<> serve(net::Exchange& exchange) override;
  std::string format_error_body(const net::LocalError& error) override;

 private:
  /// Covers only requests that were parsed successfully.
  struct Stats {
    std::int64_t calls = 0;
    std::map<std::string, std::int64_t> calls_by_model;
    std::int64_t faults = 0;
    Tokens submitted;
    Usage billed;
  };

  Response handle(const net::Request& request);
  /// Counts the call and assigns its serial number. Returns `forced_fault`, or the script's next fault.
  Fault register_call(MockRequest& mock_request, const std::optional<Fault>& forced_fault);
  Response make_stats_response();

  /// Guards the fault plans and generators of `script_`, and `stats_`. Model configs are immutable.
  std::mutex mutex_;
  Script script_;
  Stats stats_;
};

}  // namespace tsugi::sim
