#include "store/redis/redis_spend_store.hpp"

#include <algorithm>

namespace tsugi::store::redis {
namespace {

using admission::DayTotal;
using admission::ReservationResult;
using admission::ReservationStatus;

constexpr Duration spend_heartbeat_interval{250};
/// For a call that is admitted even if the store does not reply.
constexpr Duration fail_open_timeout{500};

Command encode_account_names(const admission::Accounts& accounts) {
  Command names;
  names.add(accounts.size());
  for (const admission::Account& account : accounts) {
    names.add(account.name);
  }
  return names;
}

ReservationResult make_denial(const admission::ReservationRequest& request, const SpendScriptReply& reply) {
  admission::Balances balances;
  for (const SpendScriptReply::Row& row : reply.rows) {
    balances.push_back(row.get_balance());
  }
  ReservationResult result =
      admission::check_spend_limits(request, balances, Money{reply.details[0].to_integer()});
  // The script computes the headroom in floating point, so it can differ in the last digit.
  result.status = std::max(result.status, ReservationStatus::contended);
  return result;
}

DayTotal make_day_total(const SpendScriptReply& reply, bool stopped) {
  DayTotal total{.stopped = stopped, .global = reply.rows.at(0).get_balance(), .keys = {}};
  for (std::size_t index = 1; index < reply.rows.size(); ++index) {
    total.keys.push_back({reply.rows[index].key.second, reply.rows[index].get_balance()});
  }
  std::ranges::sort(total.keys, {}, &DayTotal::Row::account);
  return total;
}

}  // namespace

struct RedisSpendStore::InFlightReservation {
  admission::ReservationRequest request;
  std::optional<TimedCompletion<ReservationResult>> completion;
  /// The serial of the latest send; 0 before the first.
  std::uint64_t serial = 0;
};

RedisSpendStore::RedisSpendStore(const RedisAddress& address, SpendCheckpoint& checkpoint)
    : checkpoint_(checkpoint), node_(address, checkpoint, [this] { return encode_reservations(); }) {}

void RedisSpendStore::schedule_heartbeat() {
  heartbeat_timer_.set(net::Clock::now() + spend_heartbeat_interval, [this] { schedule_heartbeat(); });
  if (std::exchange(heartbeat_pending_, true)) {
    return;
  }
  node_.run({"beat", [] { return Command{}; },
             [this](const SpendScriptReply& reply) {
               heartbeat_pending_ = false;
               if (!reply.outcome.empty()) {
                 retry_settlements();
               }
             }});
}

void RedisSpendStore::leave(admission::CompletionHandler<bool> done) {
  heartbeat_timer_.cancel();
  if (node_.is_unresponsive() && reservations_.empty()) {
    done(false);
    return;
  }
  retry_settlements();
  run_operation("leave", {}, std::move(done), net::Clock::now());
}

void RedisSpendStore::admit(admission::ReservationRequest request,
                            admission::CompletionHandler<ReservationResult> done, net::Deadline start_time) {
  const bool needs_store = request.needs_store();
  if (!needs_store && node_.is_unresponsive()) {
    done(make_fallback_result(false));
    return;
  }
  // Settlements from an outage must be applied before this request is checked.
  retry_settlements();
  const auto in_flight = std::make_shared<InFlightReservation>();
  in_flight->request = std::move(request);
  const net::Deadline deadline = start_time + (needs_store ? command_timeout : fail_open_timeout);
  in_flight->completion.emplace(std::move(done), deadline, [this, needs_store, deadline] {
    if (net::Clock::now() >= deadline) {
      node_.mark_unresponsive();
    }
    return make_fallback_result(needs_store);
  });
  node_.run({"admit", [this, in_flight] { return make_admit_arguments(*in_flight); },
             [this, in_flight](const SpendScriptReply& reply) { handle_admit_reply(*in_flight, reply); }});
}

ReservationResult RedisSpendStore::make_fallback_result(bool needs_store) const {
  if (needs_store) {
    return {.status = ReservationStatus::store_unavailable};
  }
  return {.status = checkpoint_.get_stop_state().stopped ? ReservationStatus::stopped
                                                         : ReservationStatus::admitted};
}

std::optional<Command> RedisSpendStore::make_admit_arguments(InFlightReservation& in_flight) {
  // If this is a retry, the previous send reserved nothing.
  reservations_.erase(in_flight.serial);
  if (!in_flight.completion->is_pending()) {
    return std::nullopt;
  }
  const admission::ReservationRequest& request = in_flight.request;
  in_flight.serial = ++last_serial_;
  reservations_[in_flight.serial].reservation = {request.day, request.accounts, request.amount,
                                                 in_flight.serial};

  const admission::SlotRequest slot = request.slot.value_or(admission::SlotRequest{});
  Command arguments;
  arguments.add(in_flight.serial, node_.to_server_time(in_flight.completion->get_deadline()), request.day,
                request.amount, slot.session, slot.slot_count, slot.amount,
                std::chrono::seconds{admission::session_idle_ttl}.count(), request.leaves_headroom,
                request.accounts.size());
  for (const admission::Account& account : request.accounts) {
    arguments.add(account.name, account.limit ? std::to_string(account.limit->count()) : "",
                  checkpoint_.get_charged({request.day, account.name}));
  }
  return arguments;
}

void RedisSpendStore::handle_admit_reply(InFlightReservation& in_flight, const SpendScriptReply& reply) {
  TimedCompletion<ReservationResult>& completion = *in_flight.completion;
  if (reply.outcome == "admitted" && completion.is_pending()) {
    OpenReservation& entry = reservations_.at(in_flight.serial);
    entry.in_use = true;
    entry.reservation.amount = Money{reply.details[1].to_integer()};
    add_held(entry.reservation, entry.reservation.amount);
    ReservationResult result{.status = ReservationStatus::admitted};
    result.slot = static_cast<int>(reply.details[0].to_integer());
    result.reservation = entry.reservation;
    completion.complete(std::move(result));
    return;
  }
  if (reply.outcome == "admitted" || reply.outcome.empty()) {
    // The store may have reserved spend and a slot for a call that will not be sent.
    send_settlement(in_flight.serial);
  } else {
    reservations_.erase(in_flight.serial);
  }
  if (reply.outcome == "stopped") {
    completion.complete({.status = ReservationStatus::stopped});
  } else if (reply.outcome == "denied") {
    completion.complete(make_denial(in_flight.request, reply));
  } else {
    completion.complete_with_fallback();
  }
}

void RedisSpendStore::add_held(const admission::Reservation& reservation, Money amount) {
  for (const admission::Account& account : reservation.accounts) {
    checkpoint_.add_held({reservation.day, account.name}, amount);
  }
}

void RedisSpendStore::settle(std::uint64_t serial, Money cost) {
  if (const auto it = reservations_.find(serial); it != reservations_.end()) {
    it->second.cost = cost;
    send_settlement(serial);
  }
}

void RedisSpendStore::send_settlement(std::uint64_t serial) {
  const auto it = reservations_.find(serial);
  if (it == reservations_.end()) {
    return;
  }
  const OpenReservation& entry = it->second;
  Command arguments;
  arguments.add(serial, entry.cost, entry.in_use, entry.reservation.day,
                encode_account_names(entry.reservation.accounts));
  node_.run({"settle", [arguments = std::move(arguments)] { return arguments; },
             [this, serial](const SpendScriptReply& reply) {
               if (reply.outcome.empty()) {
                 failed_settlements_.insert(serial);
               } else if (const auto settled = reservations_.extract(serial);
                          settled && settled.mapped().in_use) {
                 add_held(settled.mapped().reservation, Money{} - settled.mapped().reservation.amount);
               }
             }});
}

void RedisSpendStore::retry_settlements() {
  for (const std::uint64_t serial : std::exchange(failed_settlements_, {})) {
    send_settlement(serial);
  }
}

Command RedisSpendStore::encode_reservations() const {
  Command list;
  list.add(reservations_.size());
  for (const auto& [serial, entry] : reservations_) {
    list.add(serial, entry.in_use, entry.reservation.day, entry.reservation.amount,
             encode_account_names(entry.reservation.accounts));
  }
  return list;
}

void RedisSpendStore::get_total(Day day, admission::CompletionHandler<std::optional<DayTotal>> done,
                                net::Deadline start_time) {
  retry_settlements();
  const auto completion = make_timed_completion(std::move(done), start_time);
  node_.run({.name = "total",
             .make_arguments = [day] { return Command{}.add(day); },
             .done =
                 [this, completion](const SpendScriptReply& reply) {
                   completion->complete(
                       reply.outcome == "ok"
                           ? std::optional{make_day_total(reply, checkpoint_.get_stop_state().stopped)}
                           : std::nullopt);
                 },
             .read_only = true});
}

void RedisSpendStore::set_stopped(bool stopped, admission::CompletionHandler<bool> done,
                                  net::Deadline start_time) {
  run_operation("set_stopped", Command{}.add(stopped), std::move(done), start_time);
}

void RedisSpendStore::run_operation(std::string_view operation, Command arguments,
                                    admission::CompletionHandler<bool> done, net::Deadline start_time) {
  const auto completion = make_timed_completion(std::move(done), start_time);
  node_.run({operation,
             [completion, arguments = std::move(arguments)] {
               return completion->is_pending() ? std::optional{arguments} : std::nullopt;
             },
             [completion](const SpendScriptReply& reply) { completion->complete(reply.outcome == "ok"); }});
}

}  // namespace tsugi::store::redis
