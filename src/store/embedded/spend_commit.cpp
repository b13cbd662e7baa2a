// The methods of `EmbeddedSpend` that run on its worker thread. The mutex is never held across I/O.

#include <algorithm>

#include "store/embedded/spend_store.hpp"

namespace tsugi::store {
namespace {

using admission::ReservationStatus;

constexpr Duration tick_interval{250};
constexpr Duration operation_poll_interval{20};
/// Measured from the start of the last committed batch.
constexpr Duration spend_lease_ttl{900};
constexpr std::chrono::hours spend_prune_interval{1};

}  // namespace

Day EmbeddedSpend::get_today() const {
  return std::chrono::floor<std::chrono::days>(now_());
}

void EmbeddedSpend::run() {
  Clock::time_point next_tick = Clock::now() + tick_interval;
  for (bool is_last = false; !is_last;) {
    std::unique_lock lock(mutex_);
    wakeup_.wait_until(lock, operations_.empty() ? next_tick : Clock::now() + operation_poll_interval,
                       [this] { return commit_requested_; });
    commit_requested_ = false;
    is_last = closing_;
    CommitBatch batch{.reservations = std::exchange(reservations_, {}),
                      .operations = std::exchange(operations_, {}),
                      .is_last = is_last};
    if (batch.start_time >= next_tick) {
      next_tick = batch.start_time + tick_interval;
      accounts_.advance_period(get_today());
      slots_.trim();
    }
    lock.unlock();
    process_batch(batch);
  }
  CommitBatch unfinished{.reservations = std::move(reservations_), .operations = std::move(operations_)};
  fail_batch(unfinished);
}

void EmbeddedSpend::process_batch(CommitBatch& batch) {
  try {
    run_transaction(batch);
  } catch (const StoreError& error) {
    in_sync_ = false;
    availability_.record_failure(error.what());
    fail_batch(batch);
    return;
  }
  complete_batch(batch);
}

// A batch with no changes still takes the write lock and reads the disk, but does not sync.
void EmbeddedSpend::run_transaction(CommitBatch& batch) {
  const auto sync =
      role_ == SpendRole::counter ? SharedFile::Sync::at_checkpoints : SharedFile::Sync::every_commit;
  file_->with_database(sync, [&](Database& database) {
    lock_.acquire();
    if (batch.reservations.empty()) {
      database.drop_cache();
    }
    Transaction transaction(database);
    SpendTables tables(database, lock_);
    if (role_ != SpendRole::command) {
      sync_caches(tables, batch);
    }
    for (PendingOperation& operation : batch.operations) {
      operation.finished = operation.guard->is_acquired() || operation.try_run(tables);
    }
    transaction.commit();
  });
  in_sync_ = true;
}

void EmbeddedSpend::sync_caches(SpendTables& tables, CommitBatch& batch) {
  const bool write_back = !in_sync_ || tables.get_commit_count() != commit_count_;
  if (write_back) {
    const std::vector<AccountKey> stored = tables.list_accounts_since(get_today() - std::chrono::days{1});
    const std::scoped_lock lock(mutex_);
    accounts_.invalidate_cache();
    slots_.invalidate_cache();
    for (const AccountKey& key : stored) {
      accounts_.schedule_load(key.day, key.name);
    }
  }
  const bool stop_changed = load_stop_state(tables);
  load_missing_rows(tables, batch);

  std::unique_lock lock(mutex_);
  for (PendingReservation& pending : batch.reservations) {
    evaluate_reservation(pending);
  }
  const AccountCache::Rows accounts = accounts_.collect_changes(!batch.is_last);
  const SessionSlotCache::Rows sessions = slots_.collect_changes();
  lock.unlock();

  if (write_back || stop_changed || !accounts.empty() || !sessions.empty()) {
    tables.write(accounts);
    tables.write(sessions);
    tables.record_commit(++commit_count_, stop_);
  }
  if (const WallTime now = now_(); now >= next_prune_ && !tables.prune(now)) {
    next_prune_ = now + spend_prune_interval;
  }
}

/// Returns true if the stop state changed.
bool EmbeddedSpend::load_stop_state(SpendTables& tables) {
  const SpendStopState stored = tables.get_stop_state();
  if (stored.version < stop_.version) {
    tables.set_stop_state(stop_);
  }
  if (stored.version <= stop_.version) {
    return false;
  }
  if (stored.stopped != stop_.stopped) {
    spdlog::warn("spend store: the operator has {} spending", stored.stopped ? "stopped" : "resumed");
  }
  const std::scoped_lock lock(mutex_);
  stop_ = stored;
  return true;
}

void EmbeddedSpend::load_missing_rows(SpendTables& tables, const CommitBatch& batch) {
  std::vector<std::string> sessions;
  std::unique_lock lock(mutex_);
  for (const PendingReservation& pending : batch.reservations) {
    for (const admission::Account& account : pending.request.accounts) {
      accounts_.schedule_load(pending.request.day, account.name);
    }
    if (pending.request.slot && !slots_.contains(pending.request.slot->session)) {
      sessions.push_back(pending.request.slot->session);
    }
  }
  const std::vector<AccountKey> accounts = accounts_.get_unloaded_keys();
  lock.unlock();
  if (accounts.empty() && sessions.empty()) {
    return;
  }

  const std::vector<StoredAccount> stored_accounts = tables.read(accounts);
  const std::vector<SessionRow> stored_sessions = tables.read(sessions);
  for (std::size_t index = 0; index < accounts.size(); ++index) {
    lock.lock();
    const Money lost = accounts_.load_account(accounts[index], stored_accounts[index]);
    lock.unlock();
    // Gateways that share a file each rewrite their own rows.
    if (lost > Money{} && role_ == SpendRole::enforcer) {
      tables.restore(accounts[index], lost);
    }
  }
  lock.lock();
  for (std::size_t index = 0; index < sessions.size(); ++index) {
    slots_.load_session(sessions[index], stored_sessions[index]);
  }
}

void EmbeddedSpend::evaluate_reservation(PendingReservation& pending) {
  const admission::ReservationRequest& request = pending.request;
  if (stop_.stopped || pending.guard->is_acquired()) {
    pending.result.status = ReservationStatus::stopped;
    return;
  }
  const bool is_pinned = request.slot && slots_.has_free_slot(*request.slot, now_());
  const Money amount = is_pinned ? request.slot->amount : request.amount;
  pending.result = accounts_.check_spend_limit(request, amount).value_or(admission::ReservationResult{});
  if (pending.result.status != ReservationStatus::admitted) {
    return;
  }
  pending.result.reservation = accounts_.reserve(request, amount);
  pending.holds_slot = is_pinned;
  if (is_pinned) {
    slots_.reserve_slot(request.slot->session);
  }
}

/// Returns true if `pending` is to be completed now.
bool EmbeddedSpend::confirm_reservation(PendingReservation& pending) {
  const std::optional<admission::SlotRequest>& slot = pending.request.slot;
  // The request that reserved the session's last slot timed out, so this one is requeued.
  const bool slot_freed =
      slot && pending.result.reservation && !pending.holds_slot && !slots_.is_exhausted(*slot, now_());
  if (slot_freed || !pending.guard->try_acquire()) {
    roll_back_reservation(pending);
    commit_requested_ = true;
    if (slot_freed) {
      reservations_.push_back(pending);
    }
    return false;
  }
  if (slot && pending.holds_slot) {
    pending.result.slot = slots_.grant_slot(slot->session);
  }
  return true;
}

void EmbeddedSpend::roll_back_reservation(PendingReservation& pending) {
  if (pending.result.reservation) {
    accounts_.settle(*pending.result.reservation, Money{});
  }
  if (pending.request.slot && std::exchange(pending.holds_slot, false)) {
    slots_.release_slot(pending.request.slot->session);
  }
  pending.result = {};
}

void EmbeddedSpend::complete_batch(CommitBatch& batch) {
  availability_.record_success();
  std::vector<PendingReservation*> confirmed;
  std::unique_lock lock(mutex_);
  accounts_.on_commit();
  lease_end_ = batch.start_time + spend_lease_ttl;
  for (PendingReservation& pending : batch.reservations) {
    if (confirm_reservation(pending)) {
      confirmed.push_back(&pending);
    }
  }
  std::ranges::copy_if(batch.operations, std::back_inserter(operations_),
                       std::not_fn(&PendingOperation::finished));
  lock.unlock();

  for (PendingReservation* pending : confirmed) {
    pending->done(std::move(pending->result));
  }
  for (const PendingOperation& operation : batch.operations) {
    if (operation.finished && operation.guard->try_acquire()) {
      operation.on_success();
    }
  }
}

void EmbeddedSpend::fail_batch(CommitBatch& batch) {
  std::unique_lock lock(mutex_);
  lease_end_ = {};
  for (PendingReservation& pending : batch.reservations) {
    roll_back_reservation(pending);
  }
  lock.unlock();
  for (const PendingReservation& pending : batch.reservations) {
    pending.guard->fail();
  }
  for (const PendingOperation& operation : batch.operations) {
    operation.guard->fail();
  }
}

}  // namespace tsugi::store
