#pragma once

#include <map>
#include <memory>
#include <set>

#include "admission/store.hpp"
#include "store/redis/node.hpp"
#include "store/redis/timed_completion.hpp"

namespace tsugi::store::redis {

/// Implements `SpendStore` on the store's event loop. Timeouts count from `start_time`.
class RedisSpendStore {
 public:
  RedisSpendStore(const RedisAddress& address, SpendCheckpoint& checkpoint);

  RedisConnection& get_connection() { return node_.get_connection(); }
  /// Starts renewing the node's lease and reading the totals several times per second.
  void schedule_heartbeat();
  /// Sends the remaining settlements, and converts open reservations to charges.
  void leave(admission::CompletionHandler<bool> done);

  void admit(admission::ReservationRequest request,
             admission::CompletionHandler<admission::ReservationResult> done, net::Deadline start_time);
  void settle(std::uint64_t serial, Money cost);
  void get_total(Day day, admission::CompletionHandler<std::optional<admission::DayTotal>> done,
                 net::Deadline start_time);
  void set_stopped(bool stopped, admission::CompletionHandler<bool> done, net::Deadline start_time);

 private:
  /// A reservation that may exist in the store.
  struct OpenReservation {
    admission::Reservation reservation;
    /// False if it was never returned to the caller.
    bool in_use = false;
    Money cost;
  };

  struct InFlightReservation;

  std::optional<Command> make_admit_arguments(InFlightReservation& in_flight);
  void handle_admit_reply(InFlightReservation& in_flight, const SpendScriptReply& reply);
  admission::ReservationResult make_fallback_result(bool needs_store) const;
  void add_held(const admission::Reservation& reservation, Money amount);
  void send_settlement(std::uint64_t serial);
  void retry_settlements();
  Command encode_reservations() const;
  void run_operation(std::string_view operation, Command arguments, admission::CompletionHandler<bool> done,
                     net::Deadline start_time);

  SpendCheckpoint& checkpoint_;
  Node node_;
  std::map<std::uint64_t, OpenReservation> reservations_;
  std::set<std::uint64_t> failed_settlements_;
  std::uint64_t last_serial_ = 0;
  bool heartbeat_pending_ = false;
  net::DeadlineTimer heartbeat_timer_;
};

}  // namespace tsugi::store::redis
