#include <csignal>
#include <thread>

#include "store/redis_server.hpp"

namespace tsugi::store {
namespace {

using admission::ReservationResult;
using admission::ReservationStatus;
using std::nullopt;

INSTANTIATE_TEST_SUITE_P(Redis, StoreContract,
                         testing::Values(BackendFactory([] { return std::make_unique<RedisServer>(); })));

class Redis : public testing::Test, protected StoreCalls {
 protected:
  void SetUp() override { restart(); }
  void TearDown() override { stores = {}; }

  void restart() {
    stores = {};
    stores = server.open(true);
  }
  void run_command(std::vector<std::string> command) const {
    ASSERT_TRUE(server.run_command(std::move(command)));
  }
  std::string get_day_key() const {
    return "tsugi:1:spend:" + std::to_string(today.time_since_epoch().count());
  }

  /// Retries until the store has reconnected.
  void expect_balance(double spent, double reserved) const {
    std::optional<admission::DayTotal> day;
    for (int attempt = 0; attempt < 5 && !day; ++attempt) {
      day = get_total(*stores.spend, today);
    }
    EXPECT_EQ(day.value().global.spent.count(), from_dollars(spent).count());
    EXPECT_EQ(day.value().global.reserved.count(), from_dollars(reserved).count());
  }

  RedisServer server;
};

TEST_F(Redis, MoneyIsExactBeyondDoublePrecision) {
  const Money odd{(std::int64_t{1} << 53) + 1};
  admission::ReservationRequest request = make_request(0, nullopt);
  request.amount = odd;
  request.accounts[0].limit = odd - Money{1};
  EXPECT_EQ(admit(request).status, ReservationStatus::limit_reached);
  request.accounts[0].limit = odd;
  stores.spend->settle(admit(request).reservation.value(), odd);
  EXPECT_EQ(get_global_balance().spent, odd);
}

TEST_F(Redis, TimedOutAdmissionReservesNothing) {
  const ReservationResult earlier = admit(make_request(0.5, 1));
  server.send_signal(SIGSTOP);
  settle(earlier, 0.125);
  EXPECT_EQ(admit(make_opening_request("s", 1)).status, ReservationStatus::store_unavailable);
  EXPECT_FALSE(call_and_wait<std::optional<std::size_t>>(*stores.records, &Records::purge));
  const ReservationResult unlimited = admit(make_request(0.1, nullopt));
  EXPECT_EQ(unlimited.status, ReservationStatus::admitted);
  EXPECT_FALSE(unlimited.reservation);
  server.send_signal(SIGCONT);
  expect_balance(0.125, 0);
  EXPECT_EQ(admit(make_opening_request("s", 1)).slot, 1);
}

TEST_F(Redis, StopPersistsThroughOutageAndDataLoss) {
  ASSERT_TRUE(set_stopped(*stores.spend, true));
  server.kill();
  restart();
  EXPECT_EQ(admit(make_request(0.1, nullopt)).status, ReservationStatus::stopped);
  server.start();
  expect_balance(0, 0);
  EXPECT_EQ(admit(make_request(0.1, 1)).status, ReservationStatus::stopped);
}

TEST_F(Redis, RestoresTotalsAndOpenReservationsAfterFlush) {
  settle(admit(make_request(0.5, 1)), 0.5);
  const ReservationResult running = admit(make_request(0.25, 1));
  run_command({"FLUSHALL"});
  EXPECT_EQ(admit(make_request(0.6, 1)).status, ReservationStatus::limit_reached);
  expect_balance(0.5, 0.25);
  settle(running, 0.125);
  expect_balance(0.625, 0);
  run_command({"DEL", get_day_key()});
  run_command({"SCRIPT", "FLUSH"});
  EXPECT_EQ(admit(make_request(0.6, 1)).status, ReservationStatus::limit_reached);
}

TEST_F(Redis, SpendBeforeAndAfterDataLossIsCountedOnce) {
  admission::ReservationRequest request = make_request(0.25, 1);
  request.accounts.push_back({.name = "session:s", .limit = from_dollars(0.3)});
  settle(admit(request), 0.25);
  expect_balance(0.25, 0);
  stores = server.open_node("witness");
  expect_balance(0.25, 0);
  stores = {};
  run_command({"FLUSHALL"});
  stores = server.open_node("newcomer");
  settle(admit(make_request(0.125, 1)), 0.125);
  expect_balance(0.125, 0);
  for (const char* name : {"first", "witness"}) {
    stores = server.open_node(name);
    expect_balance(0.375, 0);
  }
  EXPECT_EQ(admit(request).shortfall.account_index, 1U);
}

TEST_F(Redis, RestoresSpendAfterRollback) {
  const ReservationResult first = admit(make_request(0.5, 1));
  run_command({"SAVE"});
  settle(first, 0.25);
  const ReservationResult second = admit(make_request(0.5, 1));
  server.kill();
  settle(second, 0.125);
  server.start();
  expect_balance(0.375, 0);
}

TEST_F(Redis, AnotherDatabaseStartsAtZero) {
  settle(admit(make_request(0.5, 1)), 0.5);
  server.address.database = 3;
  restart();
  expect_balance(0, 0);
  server.address.database = 99;
  restart();
  EXPECT_EQ(admit(make_request(0.1, 1)).status, ReservationStatus::store_unavailable);
}

TEST_F(Redis, AclUserNeedsOnlyTheTsugiKeyPrefix) {
  run_command({"ACL", "SETUSER", "ann", "on", ">fake-password", "~tsugi:*", "+@all", "-@dangerous"});
  server.address.user = "ann";
  server.address.password = "fake-password";
  restart();
  EXPECT_EQ(admit(make_opening_request("s", 1)).slot, 1);
  EXPECT_TRUE(swap_record("k", nullopt, "v").swapped);
  EXPECT_EQ(purge_records(), 1U);
  server.address.password = "wrong";
  restart();
  EXPECT_EQ(admit(make_opening_request("s", 1)).status, ReservationStatus::store_unavailable);
}

TEST_F(Redis, NodeWithExpiredLeaseSettlesToActualCost) {
  // This node sends no heartbeats, so its lease expires.
  const OpenStores idle_node = server.open_node("quiet", false);
  const auto expired =
      call_and_wait<ReservationResult>(*idle_node.spend, &Spend::admit, make_request(0.5, 1));
  ASSERT_EQ(admit(make_request(0.25, 1)).status, ReservationStatus::admitted);
  for (int attempt = 0; attempt < 300 && get_global_balance().spent == Money{}; ++attempt) {
    std::this_thread::sleep_for(Duration{50});
  }
  expect_balance(0.5, 0.25);
  idle_node.spend->settle(expired.reservation.value(), from_dollars(0.125));
  ASSERT_TRUE(get_total(*idle_node.spend, today));
  expect_balance(0.125, 0.25);
}

TEST_F(Redis, StoreIsUnavailableUntilTheFaultIsRepaired) {
  using Command = std::vector<std::string>;
  const std::vector<std::pair<Command, Command>> faults{
      {{"CONFIG", "SET", "maxmemory", "1"}, {"CONFIG", "SET", "maxmemory", "0"}},
      {{"CONFIG", "SET", "min-replicas-to-write", "1"}, {"CONFIG", "SET", "min-replicas-to-write", "0"}},
      {{"HSET", get_day_key(), "charged:", "1e3"}, {"DEL", get_day_key()}},
      {{"SET", get_day_key(), "0"}, {"DEL", get_day_key()}},
      {{"SET", "tsugi:1:slots:s", "two"}, {"DEL", "tsugi:1:slots:s"}},
  };
  settle(admit(make_request(0.5, 1)), 0.5);
  for (const auto& [fault, repair] : faults) {
    SCOPED_TRACE(testing::PrintToString(fault));
    expect_balance(0.5, 0);
    run_command(fault);
    EXPECT_EQ(admit(make_opening_request("s", 1)).status, ReservationStatus::store_unavailable);
    run_command(repair);
  }
  EXPECT_EQ(admit(make_opening_request("s", 1)).slot, 1);
}

TEST_F(Redis, LargeRecordRoundTrips) {
  const std::string large(std::size_t{4} << 20, 'x');
  ASSERT_TRUE(swap_record("k", nullopt, large).swapped);
  EXPECT_TRUE(get_records({"k"}).at(0) == large);
}

}  // namespace
}  // namespace tsugi::store
