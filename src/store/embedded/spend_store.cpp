// The methods of `EmbeddedSpend` that run on the calling thread.

#include "store/embedded/spend_store.hpp"

#include "store/ledger/ledger_columns.hpp"

namespace tsugi::store {

using admission::CompletionHandler;
using admission::ReservationRequest;
using admission::ReservationResult;
using admission::ReservationStatus;

std::shared_ptr<admission::SpendStore> open_embedded_spend(const std::filesystem::path& ledger,
                                                           SpendRole role, WallClock now) {
  return std::make_shared<EmbeddedSpend>(ledger, role, std::move(now));
}

EmbeddedSpend::EmbeddedSpend(const std::filesystem::path& ledger, SpendRole role, WallClock now)
    : role_(role),
      now_(std::move(now)),
      file_(SharedFile::open(ledger, get_ledger_schema())),
      lock_(file_->get_path(), role) {
  CommitBatch first_batch;
  run_transaction(first_batch);
  complete_batch(first_batch);
  thread_ = std::thread([this] { run(); });
}

EmbeddedSpend::~EmbeddedSpend() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = commit_requested_ = true;
  }
  wakeup_.notify_one();
  thread_.join();
}

void EmbeddedSpend::admit(ReservationRequest request, CompletionHandler<ReservationResult> done) {
  std::unique_lock lock(mutex_);
  if (std::optional<ReservationResult> cached_result = try_admit_from_cache(request)) {
    lock.unlock();
    done(std::move(*cached_result));
    return;
  }
  auto guard = watchdog_.watch([this, done] {
    availability_.record_failure("the file is locked, or disk I/O timed out");
    done({});
  });
  reservations_.push_back(
      {.request = std::move(request), .done = std::move(done), .guard = std::move(guard), .result = {}});
  commit_requested_ = true;
  lock.unlock();
  wakeup_.notify_one();
}

std::optional<ReservationResult> EmbeddedSpend::try_admit_from_cache(const ReservationRequest& request) {
  if (stop_.stopped) {
    return ReservationResult{.status = ReservationStatus::stopped};
  }
  if (request.needs_store()) {
    if (role_ != SpendRole::enforcer || availability_.is_failing()) {
      return ReservationResult{};
    }
    if (Clock::now() >= lease_end_ || (request.slot && !slots_.is_exhausted(*request.slot, now_()))) {
      return std::nullopt;
    }
  }
  std::optional<ReservationResult> result = accounts_.check_spend_limit(request, request.amount);
  if (result && result->status == ReservationStatus::admitted) {
    if (!accounts_.is_covered_by_lease(request, request.amount)) {
      return std::nullopt;
    }
    result->reservation = accounts_.reserve(request, request.amount);
  }
  return result;
}

void EmbeddedSpend::settle(const admission::Reservation& reservation, Money cost) {
  const std::scoped_lock lock(mutex_);
  if (accounts_.settle(reservation, cost)) {
    commit_requested_ = true;
    wakeup_.notify_one();
  }
}

void EmbeddedSpend::get_total(Day day, CompletionHandler<std::optional<admission::DayTotal>> done) {
  const auto result = std::make_shared<admission::DayTotal>();
  const auto read = [result, day](SpendTables& tables) {
    *result = tables.get_total(day);
    return true;
  };
  enqueue_operation(
      {.try_run = read, .on_success = [result, done] { done(std::move(*result)); }, .guard = {}},
      [done] { done(std::nullopt); });
}

void EmbeddedSpend::set_stopped(bool stopped, CompletionHandler<bool> done) {
  auto update = [this, stopped, new_state = std::optional<SpendStopState>{}](SpendTables& tables) mutable {
    if (new_state) {
      return tables.is_seen_by_all_writers(*new_state);
    }
    new_state = {.stopped = stopped,
                 .version = std::max(tables.get_stop_state().version + 1, now_().time_since_epoch().count())};
    tables.set_stop_state(*new_state);
    return false;
  };
  enqueue_operation({.try_run = update, .on_success = [done] { done(true); }, .guard = {}},
                    [done] { done(false); });
}

void EmbeddedSpend::enqueue_operation(PendingOperation operation, std::function<void()> on_failure) {
  operation.guard = watchdog_.watch(std::move(on_failure));
  const std::scoped_lock lock(mutex_);
  std::erase_if(operations_, [](const PendingOperation& item) { return item.guard->is_acquired(); });
  operations_.push_back(std::move(operation));
  commit_requested_ = true;
  wakeup_.notify_one();
}

}  // namespace tsugi::store
