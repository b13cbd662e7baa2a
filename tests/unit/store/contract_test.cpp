#include "store/contract.hpp"

#include <thread>

#include <gmock/gmock.h>

namespace tsugi::store {
namespace {

using namespace std::chrono_literals;
using admission::ReservationRequest;
using admission::ReservationResult;
using admission::ReservationStatus;
using std::nullopt;
using testing::ElementsAre;

template <class Job>
auto run_concurrently(int count, Job job) {
  std::vector<std::future<decltype(job())>> futures(count);
  std::ranges::generate(futures, [&] { return std::async(std::launch::async, job); });
  std::vector<decltype(job())> results(count);
  std::ranges::transform(futures, results.begin(), [](auto& item) { return item.get(); });
  return results;
}

TEST_P(StoreContract, SixteenConcurrentReservationsStayWithinTheLimit) {
  const auto results = run_concurrently(16, [this] { return admit(make_request(0.41, 1)); });
  EXPECT_EQ(std::ranges::count(results, ReservationStatus::admitted, &ReservationResult::status), 2);
  EXPECT_EQ(std::ranges::count(results, ReservationStatus::contended, &ReservationResult::status), 14);
  EXPECT_EQ(get_global_balance().reserved, from_dollars(0.82));
}

TEST_P(StoreContract, SettleChargesActualCostAndReleasesTheRemainder) {
  settle(admit(make_request(0.9, 1)), 0.25);
  const ReservationResult exact_fit = admit(make_request(0.75, 1));
  ASSERT_EQ(exact_fit.status, ReservationStatus::admitted);
  settle(exact_fit, 0.8);
  const ReservationResult rejected = admit(make_request(0, 1));
  EXPECT_EQ(rejected.status, ReservationStatus::limit_reached);
  EXPECT_EQ(rejected.shortfall.spent, from_dollars(1.05));
  EXPECT_FALSE(rejected.reservation);
  EXPECT_EQ(get_global_balance().reserved, Money{});
}

TEST_P(StoreContract, RejectionIdentifiesTheAccountAndReservesNothing) {
  ReservationRequest request = make_request(0.4, 10);
  request.accounts.push_back({.name = "key:ann", .limit = from_dollars(5)});
  request.accounts.push_back({.name = "session:s", .limit = from_dollars(0.5)});
  settle(admit(request), 0.3);
  const ReservationResult rejected = admit(request);
  EXPECT_EQ(rejected.status, ReservationStatus::limit_reached);
  EXPECT_EQ(rejected.shortfall.account_index, 2U);
  const auto day = get_total(*stores.spend, today).value();
  EXPECT_EQ(day.global.reserved, Money{});
  ASSERT_EQ(day.keys.size(), 1U);
  EXPECT_EQ(day.keys[0].account, "key:ann");
  EXPECT_EQ(day.keys[0].balance.spent, from_dollars(0.3));
}

TEST_P(StoreContract, AKeyLeavesHeadroomForOtherKeys) {
  const auto make_key_request = [this](const char* account, double amount) {
    ReservationRequest request = make_request(amount, 10);
    request.accounts.push_back({.name = account, .limit = {}});
    request.leaves_headroom = true;
    return request;
  };
  ASSERT_EQ(admit(make_key_request("key:ann", 8)).status, ReservationStatus::admitted);
  const ReservationResult denied = admit(make_key_request("key:ann", 1.5));
  EXPECT_EQ(denied.status, ReservationStatus::contended);
  EXPECT_EQ(denied.shortfall.requested, from_dollars(1.5));
  EXPECT_EQ(denied.shortfall.available, from_dollars(1));
  EXPECT_EQ(denied.shortfall.unspent, from_dollars(10));
  EXPECT_EQ(denied.shortfall.key_reserved, from_dollars(8));
  EXPECT_EQ(admit(make_key_request("key:ann", 1)).status, ReservationStatus::admitted);
  EXPECT_EQ(admit(make_key_request("key:bob", 0.9)).status, ReservationStatus::admitted);
}

TEST_P(StoreContract, AReservationSettlesIntoItsOwnDay) {
  const ReservationResult before_midnight = admit(make_request(0.9, 1));
  ReservationRequest after_midnight = make_request(0.9, 1);
  after_midnight.day += std::chrono::days{1};
  EXPECT_EQ(admit(after_midnight).status, ReservationStatus::admitted);
  settle(before_midnight, 0.5);
  EXPECT_EQ(get_global_balance().spent, from_dollars(0.5));
  EXPECT_EQ(get_total(*stores.spend, after_midnight.day).value().global.spent, Money{});
}

TEST_P(StoreContract, TwentyConcurrentCallsGetTwoSlots) {
  const auto results = run_concurrently(20, [this] { return admit(make_opening_request("s")); });
  EXPECT_EQ(std::ranges::count(results, 1, &ReservationResult::slot), 1);
  EXPECT_EQ(std::ranges::count(results, 2, &ReservationResult::slot), 1);
  for (const ReservationResult& item : results) {
    EXPECT_EQ(item.reservation.value().amount, from_dollars(item.slot > 0 ? 0.25 : 0.01));
  }
  EXPECT_EQ(admit(make_opening_request("other")).slot, 1);
}

TEST_P(StoreContract, ABlockedCallUsesNoSlot) {
  EXPECT_EQ(admit(make_opening_request("s", 0.1)).status, ReservationStatus::limit_reached);
  EXPECT_EQ(admit(make_opening_request("s", 1)).slot, 1);
}

TEST_P(StoreContract, ARestartKeepsSlotsAndTheExactTotal) {
  settle(admit(make_opening_request("s", 1)), 0.125);
  settle(admit(make_request(0.5, nullopt)), 0.25);
  EXPECT_EQ(get_global_balance().spent, from_dollars(0.375));
  restart();
  EXPECT_EQ(get_global_balance().spent, from_dollars(0.375));
  EXPECT_EQ(get_global_balance().reserved, Money{});
  EXPECT_EQ(admit(make_opening_request("s")).slot, 2);
  EXPECT_EQ(admit(make_opening_request("s")).slot, 0);
}

TEST_P(StoreContract, RestartNeverReleasesAnUnsettledReservation) {
  ASSERT_EQ(admit(make_request(0.6, 1)).status, ReservationStatus::admitted);
  restart();
  EXPECT_THAT(admit(make_request(0.6, 1)).status,
              testing::AnyOf(ReservationStatus::limit_reached, ReservationStatus::contended));
}

TEST_P(StoreContract, ACommandStopsAndResumesAllSpending) {
  const OpenStores command = backend->open(false);
  settle(admit(make_request(0.1, 1)), 0.1);
  ASSERT_TRUE(set_stopped(*command.spend, true));
  EXPECT_EQ(admit(make_request(0.1, nullopt)).status, ReservationStatus::stopped);
  EXPECT_EQ(admit(make_opening_request("s", 1)).status, ReservationStatus::stopped);
  EXPECT_TRUE(get_total(*command.spend, today).value().stopped);
  restart();
  EXPECT_EQ(admit(make_request(0.1, nullopt)).status, ReservationStatus::stopped);
  ASSERT_TRUE(set_stopped(*command.spend, false));
  EXPECT_EQ(admit(make_opening_request("s", 1)).slot, 1);
}

TEST_P(StoreContract, ARecordChangesOnlyFromTheExpectedValue) {
  const std::string binary("a\0\xff", 3);
  EXPECT_FALSE(swap_record("k", "missing", "x").swapped);
  EXPECT_TRUE(swap_record("k", nullopt, "").swapped);
  EXPECT_EQ(swap_record("k", nullopt, "x").current, "");
  EXPECT_TRUE(swap_record("k", "", binary).swapped);
  restart();
  EXPECT_THAT(get_records({"none", "k"}), ElementsAre(nullopt, binary));
  EXPECT_TRUE(swap_record("k", binary, nullopt).swapped);
  EXPECT_THAT(get_records({"k"}), ElementsAre(nullopt));
}

TEST_P(StoreContract, ExactlyOneConcurrentSwapSucceeds) {
  const auto results = run_concurrently(12, [this] { return swap_record("k", nullopt, "mine"); });
  EXPECT_EQ(std::ranges::count(results, true, &Records::CasResult::swapped), 1);
}

TEST_P(StoreContract, RecordsExpire) {
  ASSERT_TRUE(swap_record("k", nullopt, "v", 20ms).swapped);
  std::this_thread::sleep_for(50ms);
  EXPECT_THAT(get_records({"k"}), ElementsAre(nullopt));
  EXPECT_TRUE(swap_record("k", nullopt, "again").swapped);
}

TEST_P(StoreContract, PurgeErasesRecordsAndNoSpend) {
  settle(admit(make_opening_request("s", 1)), 0.5);
  swap_record("a", nullopt, "1");
  swap_record("b", nullopt, "2");
  EXPECT_EQ(purge_records(), 2U);
  EXPECT_THAT(get_records({"a", "b"}), ElementsAre(nullopt, nullopt));
  EXPECT_EQ(get_global_balance().spent, from_dollars(0.5));
  EXPECT_EQ(admit(make_opening_request("s")).slot, 2);
}

}  // namespace
}  // namespace tsugi::store
