#include "store/ledger/ledger.hpp"

#include <fstream>
#include <sstream>
#include <thread>

#include <gmock/gmock.h>

#include "store/ledger/ledger_columns.hpp"
#include "store/ledger/ledger_reader.hpp"

namespace tsugi::store {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::ThrowsMessage;
namespace fs = std::filesystem;

class LedgerTest : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(directory); }

  std::vector<AttemptRecord> read_rows() const {
    std::vector<AttemptRecord> records;
    LedgerReader(path).for_each({}, [&](const AttemptRecord& row) { records.push_back(row); });
    return records;
  }
  void execute(const std::string& sql) const { Database(path, Database::Access::write).execute(sql); }
  std::string read_bytes() const {
    std::ostringstream content;
    content << std::ifstream(path).rdbuf();
    return content.str();
  }
  void expect_rejected_and_unmodified(const std::string& cause) const {
    const std::string before = read_bytes();
    EXPECT_THAT([&] { const Ledger ledger(path); }, ThrowsMessage<StoreError>(HasSubstr(cause)));
    EXPECT_THAT([&] { read_rows(); }, ThrowsMessage<StoreError>(HasSubstr(cause)));
    EXPECT_EQ(read_bytes(), before);
  }

  fs::path directory = fs::path(testing::TempDir()) / ("tsugi-" + to_string(RequestId::generate()));
  fs::path path = directory / "state" / "ledger.db";
};

auto tie_fields(const AttemptRecord& record) {
  return std::tie(record.request, record.attempt_number, record.parent, record.kind, record.start_time,
                  record.session, record.requested_model, record.used_model, record.status, record.outcome,
                  record.repair, record.ending, record.reason, record.wait, record.latency,
                  record.sent_tokens, record.is_sent_estimated, record.billed_usage,
                  record.is_billed_estimated, record.cost, record.is_repair_cost, record.traceparent,
                  record.deployment);
}

TEST_F(LedgerTest, RoundTripsEveryFieldAndDistinguishesNullFromZero) {
  const AttemptRecord full{
      .request = {1, 65535},
      .attempt_number = 2,
      .parent = RequestId{7, 0},
      .kind = CallKind::summary,
      .start_time = get_wall_time(),
      .session = "s'); --",
      .requested_model = "継ぎ",
      .used_model = "b",
      .deployment = "p/b",
      .status = 529,
      .outcome = FailureClass::overloaded,
      .repair = Repair::wait,
      .reason = "why",
      .wait = 3ms,
      .latency = 4ms,
      .sent_tokens = Tokens{5},
      .is_sent_estimated = true,
      .billed_usage = {Tokens{6}, Tokens{7}, Tokens{8}, Tokens{9}, Tokens{10}, Tokens{11}},
      .is_billed_estimated = true,
      .cost = Money{12},
      .is_repair_cost = true,
      .traceparent = "00-trace"};
  const AttemptRecord zero{.outcome = FailureClass::ok, .ending = Ending::answered, .cost = Money{}};
  const std::array samples{full, zero, AttemptRecord{}};
  // Enough rows to reuse the multi-row INSERT and leave a remainder.
  std::vector<AttemptRecord> written;
  {
    Ledger ledger(path);
    for (int serial = 0; serial < 53; ++serial) {
      written.push_back(samples.at(serial % 3));
      written.back().request.sequence = serial;
      ledger.record(AttemptRecord(written.back()));
    }
  }
  const std::vector<AttemptRecord> actual = read_rows();
  ASSERT_EQ(actual.size(), written.size());
  for (std::size_t index = 0; index < actual.size(); ++index) {
    EXPECT_TRUE(tie_fields(actual[index]) == tie_fields(written[index])) << index;
  }
}

TEST_F(LedgerTest, AcceptsConcurrentWritesAndIsReadableWhileOpen) {
  Ledger ledger(path);
  const auto record_many = [&] {
    for (int count = 0; count < 500; ++count) {
      ledger.record({.request = RequestId::generate()});
    }
    EXPECT_TRUE(ledger.flush());
  };
  {
    const std::jthread first(record_many);
    const std::jthread second(record_many);
  }
  EXPECT_EQ(read_rows().size(), 1000);
  for (const std::string suffix : {"", "-wal", "-shm"}) {
    EXPECT_EQ(fs::status(path.string() + suffix).permissions(),
              fs::perms::owner_read | fs::perms::owner_write);
  }
}

TEST_F(LedgerTest, CommitsWithoutAFlush) {
  Ledger ledger(path);
  ledger.record({.request = RequestId::generate(), .requested_model = std::string(5000, 'x')});
  for (int attempt = 0; attempt < 1000 && read_rows().empty(); ++attempt) {
    std::this_thread::sleep_for(20ms);
  }
  EXPECT_EQ(read_rows().at(0).requested_model.size(), 1024);
}

TEST_F(LedgerTest, KeepsABoundedBacklogThroughFailedWrites) {
  Ledger ledger(path, 3);
  execute("ALTER TABLE attempts RENAME TO away");
  for (int step = 1; step <= 5; ++step) {
    ledger.record({.attempt_number = step});
    EXPECT_FALSE(ledger.flush());
  }
  execute("ALTER TABLE away RENAME TO attempts");
  EXPECT_TRUE(ledger.flush());
  ledger.record({.attempt_number = 1});
  ledger.record({.attempt_number = 6});
  EXPECT_TRUE(ledger.flush());
  const auto step = [](int number) { return testing::Field(&AttemptRecord::attempt_number, number); };
  EXPECT_THAT(read_rows(), testing::ElementsAre(step(1), step(2), step(3), step(6)));
  // Two rows exceeded the backlog, and one had a duplicate key.
  EXPECT_EQ(ledger.get_dropped_row_count(), 3);
}

TEST_F(LedgerTest, OrdersSummaryCallsAfterCompactionWithEqualTimestamps) {
  const RequestId request{10, 1};
  Ledger ledger(path);
  ledger.record({.request = request, .attempt_number = 1, .repair = Repair::wait, .reason = "a"});
  ledger.record({.request = request, .attempt_number = 2, .repair = Repair::compact, .reason = "b"});
  ledger.record({.request = request, .attempt_number = 3, .reason = "d"});
  ledger.record({.request = {11, 1}, .parent = request, .reason = "c"});
  ledger.record({.request = {10, 2}, .reason = "another node"});
  ledger.flush();
  std::string order;
  for (const AttemptRecord& row : LedgerReader(path).read_attempts(request)) {
    order += row.reason;
  }
  EXPECT_EQ(order, "abcd");
}

TEST_F(LedgerTest, RejectsForeignFilesAndOtherVersions) {
  execute("CREATE TABLE theirs (x)");
  expect_rejected_and_unmodified("is not a tsugi ledger");
  std::ofstream(path) << std::string(200, 'x');
  expect_rejected_and_unmodified("not a database");
  fs::remove(path);
  open_for_writing(path, get_ledger_schema()).execute("PRAGMA user_version = 99");
  expect_rejected_and_unmodified("newer tsugi");
  execute("PRAGMA user_version = 2");
  expect_rejected_and_unmodified("older tsugi (ledger version 2; the minimum supported is 3)");
}

TEST_F(LedgerTest, MigratesVersion3OnceAndOnlyForAppending) {
  Ledger(path).record({.request = {1, 1}, .used_model = "old"});
  execute("ALTER TABLE attempts DROP COLUMN deployment; PRAGMA user_version = 3");
  const std::string original_bytes = read_bytes();
  LedgerReader early_reader(path);
  EXPECT_EQ(read_rows().at(0).used_model, "old");
  EXPECT_EQ(open_for_writing(path, get_ledger_schema()).query_integer("PRAGMA user_version"), 3);
  EXPECT_EQ(read_bytes(), original_bytes);
  {
    // Both connections read version 3 before either can take the write lock.
    const auto migrate = [](Database database) { migrate_schema(database, get_ledger_schema()); };
    Database lock_holder(path, Database::Access::write);
    Transaction write_lock(lock_holder);
    const std::jthread first(migrate, Database(path, Database::Access::write));
    const std::jthread second(migrate, Database(path, Database::Access::write));
    std::this_thread::sleep_for(100ms);
    write_lock.commit();
  }
  Ledger(path).record({.request = {2, 1}, .deployment = "p/new"});
  EXPECT_THAT(read_rows(), testing::ElementsAre(testing::Field(&AttemptRecord::used_model, "old"),
                                                testing::Field(&AttemptRecord::deployment, "p/new")));
  EXPECT_EQ(early_reader.read_attempts({1, 1}).at(0).used_model, "old");
}

TEST_F(LedgerTest, InitializesFileAtomically) {
  Schema schema{.name = "test", .application_id = 1, .create_sql = "CREATE TABLE t (a); invalid"};
  EXPECT_THROW(open_for_writing(path, schema), StoreError);
  EXPECT_THAT([&] { open_for_reading(path, schema); }, ThrowsMessage<StoreError>(HasSubstr("is empty")));
  schema.create_sql = "CREATE TABLE t (a); INSERT INTO t VALUES (1)";
  open_for_writing(path, schema);
  EXPECT_EQ(open_for_writing(path, schema).query_integer("SELECT count(*) FROM t"), 1);
}

}  // namespace
}  // namespace tsugi::store
