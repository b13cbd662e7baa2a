#include "store/redis/redis_store.hpp"

#include <thread>

#include "net/loop.hpp"
#include "store/redis/redis_limit_store.hpp"
#include "store/redis/redis_record_store.hpp"
#include "store/redis/redis_spend_store.hpp"

namespace tsugi::store {
namespace {

using admission::CompletionHandler;

/// Posts each call to a dedicated event loop.
class ThreadedStore final : public RedisStore {
 public:
  ThreadedStore(const RedisAddress& address, std::filesystem::path local_file, bool admits_calls)
      : checkpoint_(local_file += ".redis", redis::format_address(address), admits_calls),
        spend_(address, checkpoint_),
        records_(address),
        limits_(address) {
    loop_.spawn(serve_connection(spend_.get_connection()));
    loop_.spawn(serve_connection(records_.get_connection()));
    loop_.spawn(serve_connection(limits_.get_connection()));
    if (admits_calls) {
      loop_.post([this] {
        spend_.schedule_heartbeat();
        limits_.schedule_heartbeat();
      });
    }
    thread_ = std::thread{[this] { loop_.run(); }};
  }
  ThreadedStore(const ThreadedStore&) = delete;
  ThreadedStore& operator=(const ThreadedStore&) = delete;

  ~ThreadedStore() override {
    loop_.post([this] { spend_.leave([this](bool /*succeeded*/) { close_connections(); }); });
    thread_.join();
  }

  void admit(admission::ReservationRequest request,
             CompletionHandler<admission::ReservationResult> done) override {
    post_call(spend_, &redis::RedisSpendStore::admit, std::move(request), std::move(done), net::Clock::now());
  }

  void settle(const admission::Reservation& reservation, Money cost) override {
    post_call(spend_, &redis::RedisSpendStore::settle, reservation.id, cost);
  }

  void get_total(Day day, CompletionHandler<std::optional<admission::DayTotal>> done) override {
    post_call(spend_, &redis::RedisSpendStore::get_total, day, std::move(done), net::Clock::now());
  }

  void set_stopped(bool stopped, CompletionHandler<bool> done) override {
    post_call(spend_, &redis::RedisSpendStore::set_stopped, stopped, std::move(done), net::Clock::now());
  }

  void compare_and_swap(CasRequest request, CompletionHandler<std::optional<CasResult>> done) override {
    post_call(records_, &redis::RedisRecordStore::swap, std::move(request), std::move(done),
              net::Clock::now());
  }

  void get(std::vector<std::string> keys,
           CompletionHandler<std::optional<std::vector<Value>>> done) override {
    post_call(records_, &redis::RedisRecordStore::get, std::move(keys), std::move(done), net::Clock::now());
  }

  void purge(CompletionHandler<std::optional<std::size_t>> done) override {
    post_call(records_, &redis::RedisRecordStore::purge, std::move(done), net::Clock::now());
  }

  void acquire(admission::RateLimitRequest request, CompletionHandler<StoreAcquireResult> done) override {
    post_call(limits_, &redis::RedisLimitStore::acquire, std::move(request), std::move(done),
              net::Clock::now());
  }

  void release(admission::RateLimitRequest request, admission::RateLimitDelta correction) override {
    post_call(limits_, &redis::RedisLimitStore::release, std::move(request), correction);
  }

 private:
  template <class Component, class Method, class... Arguments>
  void post_call(Component& component, Method method, Arguments... arguments) {
    loop_.post([&component, method, ... arguments = std::move(arguments)]() mutable {
      (component.*method)(std::move(arguments)...);
    });
  }

  void close_connections() {
    spend_.get_connection().close();
    records_.get_connection().close_when_drained();
    limits_.get_connection().close_when_drained();
  }

  net::Task<> serve_connection(redis::RedisConnection& connection) {
    co_await connection.run();
    if (--open_connections_ == 0) {
      loop_.stop();
    }
  }

  redis::SpendCheckpoint checkpoint_;
  net::Loop loop_;
  redis::RedisSpendStore spend_;
  redis::RedisRecordStore records_;
  redis::RedisLimitStore limits_;
  int open_connections_ = 3;
  std::thread thread_;
};

}  // namespace

std::shared_ptr<RedisStore> open_redis(const RedisAddress& address, const std::filesystem::path& local_file,
                                       bool admits_calls) {
  return std::make_shared<ThreadedStore>(address, local_file, admits_calls);
}

}  // namespace tsugi::store
