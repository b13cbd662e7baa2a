#pragma once

#include <filesystem>
#include <functional>
#include <future>
#include <memory>

#include <gtest/gtest.h>

#include "admission/store.hpp"
#include "core/attempt_record.hpp"
#include "scoped_temp_directory.hpp"

namespace tsugi::store {

struct OpenStores {
  std::shared_ptr<admission::SpendStore> spend;
  std::shared_ptr<admission::RecordStore> records;
};

/// Storage that starts empty and outlives the stores opened on it.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Opens the stores as a gateway if `admits_calls`, otherwise as a CLI command.
  virtual OpenStores open(bool admits_calls) = 0;
};

using BackendFactory = std::function<std::unique_ptr<Backend>()>;

/// Calls an asynchronous store method and waits for its result.
template <class Result, class Store, class Method, class... Arguments>
Result call_and_wait(Store& store, Method method, Arguments... arguments) {
  const auto promise = std::make_shared<std::promise<Result>>();
  auto future = promise->get_future();
  (store.*method)(std::move(arguments)...,
                  [promise](Result result) { promise->set_value(std::move(result)); });
  return future.get();
}

/// Blocking calls on `stores`.
class StoreCalls {
 protected:
  using Spend = admission::SpendStore;
  using Records = admission::RecordStore;

  admission::ReservationRequest make_request(double reserve, std::optional<double> limit) const {
    const auto limit_amount = limit ? std::optional(from_dollars(*limit)) : std::nullopt;
    return {.day = today,
            .accounts = {{.name = "", .limit = limit_amount}},
            .amount = from_dollars(reserve),
            .slot = {}};
  }
  admission::ReservationRequest make_opening_request(const std::string& session,
                                                     std::optional<double> limit = {}) const {
    admission::ReservationRequest request = make_request(0.01, limit);
    request.slot = {.session = session, .slot_count = 2, .amount = from_dollars(0.25)};
    return request;
  }
  admission::ReservationResult admit(const admission::ReservationRequest& request) const {
    return call_and_wait<admission::ReservationResult>(*stores.spend, &Spend::admit, request);
  }
  void settle(const admission::ReservationResult& result, double cost) const {
    stores.spend->settle(result.reservation.value(), from_dollars(cost));
  }
  static std::optional<admission::DayTotal> get_total(Spend& spend, Day day) {
    return call_and_wait<std::optional<admission::DayTotal>>(spend, &Spend::get_total, day);
  }
  admission::Balance get_global_balance() const { return get_total(*stores.spend, today).value().global; }
  static bool set_stopped(Spend& spend, bool stopped) {
    return call_and_wait<bool>(spend, &Spend::set_stopped, stopped);
  }
  Records::CasResult swap_record(const std::string& key, const Records::Value& expected,
                                 const Records::Value& desired, Duration ttl = std::chrono::hours{1}) const {
    const Records::CasRequest request{.key = key, .expected = expected, .desired = desired, .ttl = ttl};
    return call_and_wait<std::optional<Records::CasResult>>(*stores.records, &Records::compare_and_swap,
                                                            request)
        .value();
  }
  std::vector<Records::Value> get_records(const std::vector<std::string>& keys) const {
    return call_and_wait<std::optional<std::vector<Records::Value>>>(*stores.records, &Records::get, keys)
        .value();
  }
  std::size_t purge_records() const {
    return call_and_wait<std::optional<std::size_t>>(*stores.records, &Records::purge).value();
  }

  Day today = std::chrono::floor<std::chrono::days>(get_wall_time());
  OpenStores stores;
};

/// Tests that every store must pass. Each backend instantiates them with a factory.
class StoreContract : public testing::TestWithParam<BackendFactory>, protected StoreCalls {
 protected:
  void SetUp() override {
    backend = GetParam()();
    restart();
  }
  void TearDown() override { stores = {}; }

  void restart() {
    stores = {};
    stores = backend->open(true);
  }

  std::unique_ptr<Backend> backend;
};

}  // namespace tsugi::store
