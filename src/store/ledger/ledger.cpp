#include "store/ledger/ledger.hpp"

#include <atomic>
#include <condition_variable>
#include <iterator>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include <spdlog/spdlog.h>

#include "core/text.hpp"
#include "store/ledger/ledger_file.hpp"

namespace tsugi::store {
namespace {

using Clock = std::chrono::steady_clock;

constexpr Duration ledger_prune_interval = std::chrono::hours{1};
constexpr Duration prune_batch_interval{20};
constexpr Duration batch_interval{100};
constexpr Duration retry_interval{1000};
constexpr std::size_t max_text_bytes = 1024;

/// Clients choose model and session names, so a row limit alone would not bound memory use.
void truncate_text_fields(AttemptRecord& attempt) {
  for (std::string* text : {&attempt.session, &attempt.requested_model, &attempt.used_model,
                            &attempt.deployment, &attempt.reason}) {
    if (text->size() > max_text_bytes) {
      text->resize(get_utf8_prefix(*text, max_text_bytes).size());
      text->shrink_to_fit();
    }
  }
}

}  // namespace

class Ledger::Writer {
 public:
  Writer(const std::filesystem::path& path, std::size_t max_backlog)
      : file_(path), max_backlog_(max_backlog), thread_([this] { run(); }) {}
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;

  ~Writer() {
    {
      const std::scoped_lock lock(mutex_);
      stopping_ = true;
    }
    wakeup_.notify_one();
    thread_.join();
  }

  void record(AttemptRecord&& attempt) {
    std::unique_lock lock(mutex_);
    if (unwritten_count_ >= max_backlog_) {
      ++unlogged_drop_count_;
      ++total_drop_count_;
      return;
    }
    queue_.push_back(std::move(attempt));
    if (++unwritten_count_ == 1) {
      lock.unlock();
      wakeup_.notify_one();
    }
  }

  bool flush() {
    std::unique_lock lock(mutex_);
    const std::uint64_t flush_sequence = ++flushes_requested_;
    wakeup_.notify_one();
    flushed_.wait(lock, [&] { return flushes_completed_ >= flush_sequence; });
    return !failing_;
  }

  void set_retention(std::optional<std::chrono::days> retention) {
    const std::scoped_lock lock(mutex_);
    retention_ = retention;
    next_prune_ = Clock::now();
    wakeup_.notify_one();
  }

  std::uint64_t get_dropped_row_count() const { return total_drop_count_; }

 private:
  void run() {
    std::unique_lock lock(mutex_);
    const auto is_urgent = [this] { return stopping_ || flushes_requested_ > flushes_completed_; };
    for (bool is_last = false; !is_last;) {
      while (!is_urgent() && unwritten_count_ == 0 && Clock::now() < next_prune_) {
        wakeup_.wait_until(lock, next_prune_);
      }
      if (unwritten_count_ > 0) {
        wakeup_.wait_for(lock, failing_ ? retry_interval : batch_interval, is_urgent);
      }
      is_last = stopping_;
      write_queue(lock);
      if (!is_last && Clock::now() >= next_prune_) {
        prune(lock);
      }
    }
    if (!batch_.empty()) {
      spdlog::error("ledger: dropped {} rows that could not be written before shutdown", batch_.size());
    }
  }

  void write_queue(std::unique_lock<std::mutex>& lock) {
    const std::uint64_t flush_sequence = flushes_requested_;
    const std::size_t dropped = std::exchange(unlogged_drop_count_, 0);
    if (batch_.empty()) {
      batch_.swap(queue_);
    } else {
      batch_.insert(batch_.end(), std::move_iterator(queue_.begin()), std::move_iterator(queue_.end()));
      queue_.clear();
    }
    const std::size_t row_count = batch_.size();

    lock.unlock();
    if (dropped > 0) {
      spdlog::error("ledger: dropped {} rows because the backlog of {} rows was full", dropped, max_backlog_);
    }
    const bool written = row_count == 0 || write_batch();
    lock.lock();

    unwritten_count_ -= written ? row_count : 0;
    failing_ = !written;
    flushes_completed_ = flush_sequence;
    flushed_.notify_all();
  }

  void prune(std::unique_lock<std::mutex>& lock) {
    next_prune_ = Clock::now() + ledger_prune_interval;
    if (const auto retention = retention_) {
      lock.unlock();
      const bool has_more = prune_batch(*retention);
      lock.lock();
      next_prune_ = has_more ? Clock::now() + prune_batch_interval : next_prune_;
    }
  }

  /// Returns false when no old rows remain, or on error.
  bool prune_batch(std::chrono::days retention) {
    try {
      if (const std::size_t row_count = file_.prune(get_wall_time() - retention); row_count > 0) {
        if (std::exchange(pruned_count_, pruned_count_ + row_count) == 0) {
          spdlog::info("ledger: deleting rows older than {} days", retention.count());
        }
        return true;
      }
    } catch (const StoreError& error) {
      spdlog::error("ledger: cannot delete old rows, retrying in 1h: {}", error.what());
    }
    if (pruned_count_ > 0) {
      spdlog::info("ledger: deleted {} old rows", std::exchange(pruned_count_, 0));
    }
    return false;
  }

  bool write_batch() {
    try {
      if (const std::size_t duplicates = file_.append(batch_); duplicates > 0) {
        total_drop_count_ += duplicates;
        spdlog::error("ledger: dropped {} rows with a duplicate request id and step", duplicates);
      }
    } catch (const StoreError& error) {
      if (last_error_ != error.what()) {
        last_error_ = error.what();
        spdlog::error("ledger: cannot write, retrying: {}", last_error_);
      }
      return false;
    }
    if (!std::exchange(last_error_, {}).empty()) {
      spdlog::info("ledger: writes resumed");
    }
    batch_.clear();
    return true;
  }

  // These four are accessed only by `thread_`.
  LedgerFile file_;
  std::vector<AttemptRecord> batch_;
  std::string last_error_;
  std::size_t pruned_count_ = 0;

  const std::size_t max_backlog_;
  std::mutex mutex_;
  std::condition_variable wakeup_;
  std::condition_variable flushed_;
  std::vector<AttemptRecord> queue_;
  /// Rows in `queue_` and `batch_`.
  std::size_t unwritten_count_ = 0;
  std::size_t unlogged_drop_count_ = 0;
  std::atomic<std::uint64_t> total_drop_count_ = 0;
  std::optional<std::chrono::days> retention_;
  Clock::time_point next_prune_;
  std::uint64_t flushes_requested_ = 0;
  std::uint64_t flushes_completed_ = 0;
  bool failing_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

Ledger::Ledger(const std::filesystem::path& path, std::size_t max_backlog)
    : writer_(std::make_unique<Writer>(path, max_backlog)) {}

Ledger::~Ledger() = default;

void Ledger::record(AttemptRecord&& attempt) {
  truncate_text_fields(attempt);
  writer_->record(std::move(attempt));
}

bool Ledger::flush() {
  return writer_->flush();
}

void Ledger::set_retention(std::optional<std::chrono::days> retention) {
  writer_->set_retention(retention);
}

std::uint64_t Ledger::get_dropped_row_count() const {
  return writer_->get_dropped_row_count();
}

}  // namespace tsugi::store
