#pragma once

#include <optional>

#include "net/loop.hpp"

namespace tsugi::net {

template <class T>
class LoopLocal : public boost::asio::execution_context::service {
 public:
  static inline boost::asio::execution_context::id id;

  explicit LoopLocal(boost::asio::execution_context& owner) : service(owner) {}

  std::optional<T> value{std::in_place};

 private:
  /// Sockets and timers in `value` must be destroyed before their services.
  void shutdown() override { value.reset(); }
};

/// The current loop's instance of `T`, constructed on first use.
template <class T>
T& get_loop_local() {
  boost::asio::execution_context& context = Loop::get_current().get_executor().context();
  return *boost::asio::use_service<LoopLocal<T>>(context).value;
}

}  // namespace tsugi::net
