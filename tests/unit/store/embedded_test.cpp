#include "store/embedded/embedded.hpp"

#include <csignal>
#include <fstream>
#include <sstream>
#include <thread>

#include <gmock/gmock.h>

#include "store/contract.hpp"
#include "store/ledger/ledger.hpp"
#include "store/sqlite.hpp"

namespace tsugi::store {
namespace {

using namespace std::chrono_literals;
using admission::ReservationStatus;
using std::nullopt;
using testing::ElementsAre;
using testing::HasSubstr;
namespace fs = std::filesystem;

constexpr std::size_t max_content_bytes = 10'000;

class EmbeddedBackend : public Backend {
 public:
  OpenStores open(bool admits_calls) override {
    const fs::path path = directory_.path / "tsugi.db";
    return {open_embedded_spend(path, admits_calls ? SpendRole::enforcer : SpendRole::command),
            open_embedded_records(path, max_content_bytes)};
  }

 private:
  ScopedTempDirectory directory_;
};

INSTANTIATE_TEST_SUITE_P(Embedded, StoreContract,
                         testing::Values(BackendFactory([] { return std::make_unique<EmbeddedBackend>(); })));

std::string read_file_bytes(const fs::path& path) {
  std::ostringstream content;
  content << std::ifstream(path).rdbuf();
  return content.str();
}

template <class Condition>
bool wait_until(Condition condition) {
  for (int attempt = 0; attempt < 1000; ++attempt, std::this_thread::sleep_for(10ms)) {
    if (condition()) {
      return true;
    }
  }
  return false;
}

class EmbeddedTest : public testing::Test, protected StoreCalls {
 protected:
  void TearDown() override { stores = {}; }

  void open_stores(SpendRole role = SpendRole::enforcer) {
    stores = {};
    const WallClock now = [this] { return get_wall_time() + clock_offset.load(); };
    stores = {open_embedded_spend(path, role, now), open_embedded_records(path, max_content_bytes, now)};
  }
  /// The request exceeds the limit, so polling reserves nothing.
  bool wait_for_status(ReservationStatus status) const {
    return wait_until([&] { return admit(make_request(2, 1)).status == status; });
  }
  std::int64_t query_integer(std::string_view sql) const {
    return Database(path, Database::Access::read).query_integer(sql);
  }
  void spend_and_raise_sigkill() {
    open_stores();
    for (int call = 0; call < 500; ++call) {
      settle(admit(make_request(0.05, 100)), 0.01);
    }
    admit(make_opening_request("s", 100));
    settle(admit(make_request(0.05, 100)), 0.01);
    static_cast<void>(std::raise(SIGKILL));
  }

  ScopedTempDirectory directory;
  fs::path path = directory.path / "tsugi.db";
  fs::path content_path = directory.path / "tsugi.content.db";
  std::atomic<Duration> clock_offset{};
};

TEST_F(EmbeddedTest, SigkillLosesNoSpendAndOvercountsWithinTheBound) {
  EXPECT_EXIT(spend_and_raise_sigkill(), testing::KilledBySignal(SIGKILL), "");
  open_stores();
  EXPECT_GE(get_global_balance().spent, from_dollars(5.01 + 0.25));
  EXPECT_LE(get_global_balance().spent, from_dollars(5.01 + 0.25 + 0.05 + 1));
  EXPECT_EQ(admit(make_opening_request("s")).slot, 2);
}

TEST_F(EmbeddedTest, BatchesCommitsUnderLoadAndReleasesHeadroomWhenIdle) {
  open_stores();
  for (int call = 0; call < 5000; ++call) {
    settle(admit(make_request(0.01, 1000)), 0.001);
  }
  EXPECT_LT(query_integer("SELECT commits FROM spend_writers"), 100);
  EXPECT_TRUE(wait_until([&] {
    return query_integer("SELECT spent + reserved + headroom FROM spend") == from_dollars(5).count();
  }));
  const std::int64_t commits = query_integer("SELECT commits FROM spend_writers");
  EXPECT_EQ(get_total(*open_embedded_spend(path, SpendRole::command), today).value().global.spent,
            from_dollars(5));
  EXPECT_EQ(get_global_balance().spent, from_dollars(5));
  EXPECT_EQ(query_integer("SELECT commits FROM spend_writers"), commits);
}

TEST_F(EmbeddedTest, LockedFileFailsClosedAndUsesNoSlot) {
  open_stores();
  {
    Database other(path, Database::Access::write);
    const Transaction lock(other);
    EXPECT_EQ(admit(make_opening_request("s")).status, ReservationStatus::store_unavailable);
    EXPECT_EQ(admit(make_request(0, 1)).status, ReservationStatus::store_unavailable);
    settle(admit(make_request(0.5, nullopt)), 0.5);
  }
  ASSERT_TRUE(wait_for_status(ReservationStatus::limit_reached));
  EXPECT_EQ(get_global_balance().spent, from_dollars(0.5));
  open_stores();
  EXPECT_EQ(admit(make_opening_request("s")).slot, 1);
}

TEST_F(EmbeddedTest, EmptiedOrRolledBackFileDoesNotResetSpend) {
  open_stores();
  stores = {};
  const std::string old_snapshot = read_file_bytes(path);
  const std::vector<std::pair<std::function<void()>, std::string>> faults = {
      {[&] { fs::remove(path); }, ""},
      {[&] { fs::rename(path, directory.path / "moved"); }, old_snapshot},
      {[&] { std::ofstream(path) << std::string(8192, 'x'); }, old_snapshot},
      {[&] { std::ofstream(path) << "x"; }, ""},
  };
  open_stores();
  Money spent;
  for (const auto& [inject_fault, restored_bytes] : faults) {
    Ledger ledger(path);
    const std::string session = to_string(spent);
    settle(admit(make_opening_request(session, 1)), 0.125);
    spent += from_dollars(0.125);
    inject_fault();
    ASSERT_TRUE(wait_for_status(ReservationStatus::store_unavailable));
    std::ofstream(path) << restored_bytes;
    ASSERT_TRUE(wait_for_status(ReservationStatus::limit_reached));
    ledger.record({});
    EXPECT_TRUE(ledger.flush());
    open_stores();
    EXPECT_EQ(get_global_balance().spent, spent);
    const admission::ReservationResult second = admit(make_opening_request(session));
    EXPECT_EQ(second.slot, 2);
    settle(second, 0);
  }
}

TEST_F(EmbeddedTest, EnforcerLockIsExclusiveEvenThroughASymlink) {
  const auto throws_in_use = testing::ThrowsMessage<StoreError>(HasSubstr("in use by another tsugi gateway"));
  const fs::path link = directory.path / "link.db";
  open_stores();
  fs::create_symlink(path, link);
  EXPECT_THAT([&] { open_embedded_spend(link, SpendRole::enforcer); }, throws_in_use);
  EXPECT_THAT([&] { open_embedded_spend(link, SpendRole::counter); }, throws_in_use);
  open_stores(SpendRole::counter);
  EXPECT_THAT([&] { open_embedded_spend(link, SpendRole::enforcer); }, throws_in_use);
}

TEST_F(EmbeddedTest, TotalSumsAllCounterProcesses) {
  open_stores(SpendRole::counter);
  settle(admit(make_request(1, nullopt)), 0.25);
  const auto first = std::exchange(stores.spend, open_embedded_spend(path, SpendRole::counter));
  settle(admit(make_request(1, nullopt)), 0.5);
  EXPECT_TRUE(wait_until([&] { return get_global_balance().spent == from_dollars(0.75); }));
}

TEST_F(EmbeddedTest, IdleSessionsAndOldDaysExpire) {
  open_stores();
  settle(admit(make_opening_request("idle")), 0.1);
  admit(make_opening_request("busy"));
  admit(make_opening_request("busy"));
  clock_offset = std::chrono::days{29};
  EXPECT_EQ(admit(make_opening_request("busy")).slot, 0);
  open_stores();
  clock_offset = std::chrono::days{58};
  EXPECT_EQ(admit(make_opening_request("busy")).slot, 0);
  EXPECT_TRUE(wait_until([&] { return query_integer("SELECT count(*) FROM sessions") == 1; }));
  EXPECT_EQ(admit(make_opening_request("idle")).slot, 1);
  open_stores();
  EXPECT_EQ(query_integer("SELECT count(*) FROM spend"), 0);
  clock_offset = std::chrono::days{89};
  EXPECT_EQ(admit(make_opening_request("busy")).slot, 1);
}

TEST_F(EmbeddedTest, ContentFileIsPrivateCreatedLazilyAndErasedByPurge) {
  open_stores();
  EXPECT_THAT(get_records({"k"}), ElementsAre(nullopt));
  EXPECT_EQ(purge_records(), 0U);
  EXPECT_FALSE(fs::exists(content_path));
  swap_record("k", nullopt, "a private reply");
  EXPECT_EQ(fs::status(content_path).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(purge_records(), 1U);
  EXPECT_THAT(read_file_bytes(content_path) + read_file_bytes(content_path.string() + "-wal"),
              testing::Not(HasSubstr("private")));
}

TEST_F(EmbeddedTest, SizeLimitEvictsOldestLargeValuesAndKeepsMarkers) {
  open_stores();
  const std::string large(4000, 'x');
  swap_record("marker", nullopt, "running");
  for (const char* key : {"a", "b", "c"}) {
    swap_record(key, nullopt, large);
  }
  const Records::CasRequest too_large{
      .key = "d", .expected = {}, .desired = std::string(max_content_bytes, 'x'), .ttl = 1h};
  EXPECT_FALSE(call_and_wait<std::optional<Records::CasResult>>(*stores.records, &Records::compare_and_swap,
                                                                too_large));
  EXPECT_THAT(get_records({"marker", "a", "b", "c"}), ElementsAre("running", nullopt, large, large));
}

}  // namespace
}  // namespace tsugi::store
