#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "admission/reservation.hpp"

namespace tsugi::admission {

/// Receives a store's result exactly once, within `store_timeout`, either synchronously or later on any
/// thread.
template <class Result>
using CompletionHandler = std::function<void(Result)>;

/// A store that takes longer is treated as unavailable.
inline constexpr Duration store_timeout = std::chrono::milliseconds{1'500};
/// The `retry-after` of a request that was rejected because a store was unavailable.
inline constexpr Duration store_retry_delay = std::chrono::seconds{1};

struct DayTotal {
  struct Row {
    std::string account;
    Balance balance;
  };

  bool stopped = false;
  Balance global;
  /// The client keys' accounts.
  std::vector<Row> keys;
};

/// Stores spend and opening slots. Thread-safe.
class SpendStore {
 public:
  virtual ~SpendStore() = default;

  /// Atomically checks the limits and reserves spend and a slot; reserves nothing unless the status is
  /// `admitted`. A slot and a reservation under a limit are durable before `done` is called.
  virtual void admit(ReservationRequest request, CompletionHandler<ReservationResult> done) = 0;
  /// Converts `reservation` to a charge of `cost`, which may exceed it. If the store is unavailable, the
  /// reservation is settled later or remains as a charge.
  virtual void settle(const Reservation& reservation, Money cost) = 0;

  /// The result is nullopt if the store is unavailable.
  virtual void get_total(Day day, CompletionHandler<std::optional<DayTotal>> done) = 0;
  /// The result is true once the change applies to all nodes, or false if the store is unavailable.
  virtual void set_stopped(bool stopped, CompletionHandler<bool> done) = 0;
};

/// The value of a record that failed its checksum. No record format accepts it.
inline constexpr std::string_view corrupt_record = "damaged";

/// Stores expiring records of caller or model text, such as stored replies. Thread-safe.
class RecordStore {
 public:
  using Value = std::optional<std::string>;

  struct CasRequest {
    std::string key;
    /// The value that the record must currently have. Absent: the record must not exist.
    Value expected;
    /// Absent: erases the record.
    Value desired;
    Duration ttl;
  };

  struct CasResult {
    bool swapped = false;
    /// The current value, if `swapped` is false.
    Value current;
  };

  virtual ~RecordStore() = default;

  // Each result is nullopt if the store is unavailable.

  /// Atomic across nodes, and durable before `done` is called.
  virtual void compare_and_swap(CasRequest request, CompletionHandler<std::optional<CasResult>> done) = 0;
  /// One value for each key.
  virtual void get(std::vector<std::string> keys,
                   CompletionHandler<std::optional<std::vector<Value>>> done) = 0;
  /// Erases every record. The result is the number erased.
  virtual void purge(CompletionHandler<std::optional<std::size_t>> done) = 0;
};

}  // namespace tsugi::admission
