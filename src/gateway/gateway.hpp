#pragma once

#include <cstdint>
#include <memory>

#include "config/settings.hpp"

namespace tsugi::gateway {

/// The running gateway: its stores, its listener and its threads.
class Gateway {
 public:
  /// Starts serving, or throws `std::runtime_error`.
  explicit Gateway(const std::shared_ptr<const config::Settings>& settings);
  ~Gateway();

  std::uint16_t get_port() const;
  /// Applies `settings` to later requests and reloads the certificates. On failure it changes nothing and
  /// throws `std::runtime_error`.
  void reload(const std::shared_ptr<const config::Settings>& settings);
  /// Fails the readiness probe and stops accepting requests. Open requests continue.
  void drain();
  /// After `drain`: every request has ended.
  bool is_idle() const;
  /// Aborts the open requests, then flushes the ledger.
  void shutdown();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace tsugi::gateway
