#include <vector>

#include "store/embedded/availability_logger.hpp"
#include "store/embedded/embedded.hpp"
#include "store/embedded/record_table.hpp"
#include "store/embedded/watchdog.hpp"
#include "store/shared_file.hpp"

namespace tsugi::store {
namespace {

using admission::CompletionHandler;

constexpr std::chrono::seconds sweep_interval{60};

class EmbeddedRecords final : public admission::RecordStore {
 public:
  EmbeddedRecords(std::filesystem::path path, std::size_t max_bytes, WallClock now)
      : path_(std::move(path)), max_bytes_(max_bytes), now_(std::move(now)) {}

  void compare_and_swap(CasRequest request, CompletionHandler<std::optional<CasResult>> done) override {
    submit<CasResult>(
        [request = std::move(request)](RecordTable& table) { return table.compare_and_swap(request); }, done);
  }

  void get(std::vector<std::string> keys,
           CompletionHandler<std::optional<std::vector<Value>>> done) override {
    if (is_file_missing()) {
      done(std::vector<Value>(keys.size()));
      return;
    }
    auto read = [keys = std::move(keys)](RecordTable& table) {
      std::vector<Value> values;
      values.reserve(keys.size());
      for (const std::string& key : keys) {
        values.push_back(table.get(key));
      }
      return values;
    };
    submit<std::vector<Value>>(std::move(read), done);
  }

  void purge(CompletionHandler<std::optional<std::size_t>> done) override {
    if (is_file_missing()) {
      done(0);
      return;
    }
    const auto erase = [this](RecordTable& table) {
      wal_has_purged_data_ = true;
      return table.purge();
    };
    submit<std::size_t>(erase, done);
  }

 private:
  struct Job {
    std::function<void(RecordTable&)> work;
    std::function<void()> complete;
    std::shared_ptr<Watchdog::CompletionGuard> guard;
  };

  /// Once the file is known to exist, calling threads do no more disk I/O.
  bool is_file_missing() {
    if (std::error_code error; !file_seen_ && (std::filesystem::exists(path_, error) || error)) {
      file_seen_ = true;
    }
    return !file_seen_;
  }

  template <class Result, class Work>
  void submit(Work work, const CompletionHandler<std::optional<Result>>& done) {
    file_seen_ = true;
    const auto result = std::make_shared<std::optional<Result>>();
    Job job{.work = [result, work = std::move(work)](RecordTable& table) { *result = work(table); },
            .complete = [result, done] { done(std::move(*result)); },
            .guard = watchdog_.watch([done] { done(std::nullopt); })};
    const std::scoped_lock lock(mutex_);
    while (!jobs_.empty() && jobs_.front().guard->is_acquired()) {
      jobs_.pop_front();
    }
    jobs_.push_back(std::move(job));
    wakeup_.notify_one();
  }

  void run(const std::stop_token& stop) {
    auto next_sweep = std::chrono::steady_clock::now() + sweep_interval;
    for (bool is_last = false; !is_last;) {
      std::unique_lock lock(mutex_);
      wakeup_.wait_until(lock, stop, next_sweep, [this] { return !jobs_.empty(); });
      is_last = stop.stop_requested();
      const std::deque<Job> batch = std::exchange(jobs_, {});
      lock.unlock();

      const bool sweep_due = std::chrono::steady_clock::now() >= next_sweep;
      const bool deleted_expired =
          (!batch.empty() || (sweep_due && get_file_id(path_))) && process_batch(batch, sweep_due);
      if (sweep_due && !deleted_expired) {
        next_sweep = std::chrono::steady_clock::now() + sweep_interval;
      }
    }
  }

  /// Returns true if it deleted expired records.
  bool process_batch(const std::deque<Job>& batch, bool sweep_due) {
    bool deleted_expired = false;
    try {
      if (!file_) {
        file_ = SharedFile::open(path_, get_record_schema());
      }
      file_->with_database(SharedFile::Sync::every_commit, [&](Database& database) {
        deleted_expired = commit_batch(database, batch, sweep_due);
      });
      availability_.record_success();
    } catch (const StoreError& error) {
      availability_.record_failure(error.what());
      if (file_ && !get_file_id(path_)) {
        // Deleting the file is a supported way to purge it.
        file_.reset();
      }
      for (const Job& job : batch) {
        job.guard->fail();
      }
    }
    for (const Job& job : batch) {
      if (job.guard->try_acquire()) {
        job.complete();
      }
    }
    return deleted_expired;
  }

  bool commit_batch(Database& database, const std::deque<Job>& batch, bool sweep_due) {
    RecordTable table(database, now_(), max_bytes_);
    Transaction transaction(database);
    for (const Job& job : batch) {
      if (!job.guard->is_acquired()) {
        job.work(table);
      }
    }
    const bool deleted_expired = sweep_due && table.delete_expired() > 0;
    transaction.commit();
    if (std::exchange(wal_has_purged_data_, false) || (sweep_due && !deleted_expired)) {
      database.execute("PRAGMA wal_checkpoint(TRUNCATE)");
    }
    return deleted_expired;
  }

  const std::filesystem::path path_;
  const std::size_t max_bytes_;
  const WallClock now_;
  std::atomic<bool> file_seen_ = false;

  // Accessed only by `thread_`.
  std::shared_ptr<SharedFile> file_;
  AvailabilityLogger availability_{"content store"};
  bool wal_has_purged_data_ = false;

  std::mutex mutex_;
  std::condition_variable_any wakeup_;
  std::deque<Job> jobs_;
  Watchdog watchdog_;
  std::jthread thread_{[this](const std::stop_token& stop) { run(stop); }};
};

}  // namespace

std::shared_ptr<admission::RecordStore> open_embedded_records(const std::filesystem::path& ledger,
                                                              std::size_t max_bytes, WallClock now) {
  std::error_code error;
  std::filesystem::path path = std::filesystem::weakly_canonical(std::filesystem::absolute(ledger), error);
  if (error) {
    throw StoreError(ledger.string() + ": " + error.message());
  }
  path.replace_extension(".content" + path.extension().string());
  return std::make_shared<EmbeddedRecords>(std::move(path), max_bytes, std::move(now));
}

}  // namespace tsugi::store
