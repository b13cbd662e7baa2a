#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "store/embedded/account_cache.hpp"
#include "store/embedded/availability_logger.hpp"
#include "store/embedded/session_slot_cache.hpp"
#include "store/embedded/watchdog.hpp"

namespace tsugi::store {

/// Admits from memory while a lease in the file covers the request. Its thread runs one transaction per
/// batch, which verifies the file, evaluates the pending reservations and writes new leases.
class EmbeddedSpend final : public admission::SpendStore {
 public:
  EmbeddedSpend(const std::filesystem::path& ledger, SpendRole role, WallClock now);
  EmbeddedSpend(const EmbeddedSpend&) = delete;
  EmbeddedSpend& operator=(const EmbeddedSpend&) = delete;
  ~EmbeddedSpend() override;

  void admit(admission::ReservationRequest request,
             admission::CompletionHandler<admission::ReservationResult> done) override;
  void settle(const admission::Reservation& reservation, Money cost) override;
  void get_total(Day day, admission::CompletionHandler<std::optional<admission::DayTotal>> done) override;
  void set_stopped(bool stopped, admission::CompletionHandler<bool> done) override;

 private:
  using Clock = std::chrono::steady_clock;

  struct PendingReservation {
    admission::ReservationRequest request;
    admission::CompletionHandler<admission::ReservationResult> done;
    std::shared_ptr<Watchdog::CompletionGuard> guard;
    admission::ReservationResult result;
    bool holds_slot = false;
  };

  struct PendingOperation {
    /// Called in each batch until it returns true.
    std::function<bool(SpendTables&)> try_run;
    std::function<void()> on_success;
    std::shared_ptr<Watchdog::CompletionGuard> guard;
    bool finished = false;
  };

  struct CommitBatch {
    std::vector<PendingReservation> reservations;
    std::vector<PendingOperation> operations;
    bool is_last = false;
    Clock::time_point start_time = Clock::now();
  };

  // These require `mutex_`.
  std::optional<admission::ReservationResult> try_admit_from_cache(
      const admission::ReservationRequest& request);
  void evaluate_reservation(PendingReservation& pending);
  bool confirm_reservation(PendingReservation& pending);
  void roll_back_reservation(PendingReservation& pending);

  void enqueue_operation(PendingOperation operation, std::function<void()> on_failure);
  Day get_today() const;
  void run();
  void process_batch(CommitBatch& batch);
  void run_transaction(CommitBatch& batch);
  void sync_caches(SpendTables& tables, CommitBatch& batch);
  bool load_stop_state(SpendTables& tables);
  void load_missing_rows(SpendTables& tables, const CommitBatch& batch);
  void complete_batch(CommitBatch& batch);
  void fail_batch(CommitBatch& batch);

  const SpendRole role_;
  const WallClock now_;
  AvailabilityLogger availability_{"spend store"};

  // Accessed only by `thread_`.
  std::shared_ptr<SharedFile> file_;
  WriterLock lock_;
  std::int64_t commit_count_ = 0;
  /// False until a batch commits, and again after one fails.
  bool in_sync_ = false;
  WallTime next_prune_;

  std::mutex mutex_;
  std::condition_variable wakeup_;
  AccountCache accounts_;
  SessionSlotCache slots_;
  SpendStopState stop_;
  Clock::time_point lease_end_;
  std::vector<PendingReservation> reservations_;
  std::vector<PendingOperation> operations_;
  bool commit_requested_ = false;
  bool closing_ = false;

  Watchdog watchdog_;
  std::thread thread_;
};

}  // namespace tsugi::store
