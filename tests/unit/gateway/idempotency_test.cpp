// Several nodes and a failing store. tests/e2e/idempotency.test.js has the rest.
#include <map>

#include <gtest/gtest.h>

#include "core/text.hpp"
#include "gateway/idempotency/idempotency_coordinator.hpp"
#include "gateway/idempotency/job_record.hpp"
#include "net/loop.hpp"

namespace tsugi::gateway {
namespace {

using namespace std::chrono_literals;

struct FakeRecordStore final : admission::RecordStore {
  void compare_and_swap(CasRequest request,
                        admission::CompletionHandler<std::optional<CasResult>> handler) override {
    Value& record = records[request.key];
    if (is_unavailable) {
      handler(std::nullopt);
    } else if (record == request.expected) {
      record = request.desired;
      handler(CasResult{.swapped = true});
    } else {
      handler(CasResult{.current = record});
    }
  }
  void get(std::vector<std::string> keys,
           admission::CompletionHandler<std::optional<std::vector<Value>>> handler) override {
    handler(std::vector{evicts_records ? std::nullopt : records[keys.at(0)]});
  }
  void purge(admission::CompletionHandler<std::optional<std::size_t>> handler) override {
    handler(std::nullopt);
  }

  std::map<std::string, Value> records;
  bool is_unavailable = false;
  bool evicts_records = false;
};

struct FakeClient final : net::Exchange {
  const net::Request& get_request() const override { return http_request; }
  void respond(int code, const net::HeaderBlock& headers, std::string_view bytes) override {
    begin_stream(code, headers, bytes);
  }
  void begin_stream(int code, const net::HeaderBlock& /*headers*/, std::string_view first) override {
    status = code;
    send(first);
  }
  void send(std::string_view bytes) override { body += bytes; }
  void end_stream(std::string_view last) override { send(last); }
  void abort() override { disconnect_token.request(); }
  bool is_above_high_watermark() const override { return false; }
  net::Task<> wait_until_drained() override { co_return; }
  net::Cancellation& get_disconnect_token() override { return disconnect_token; }

  // Request parameters, and the behaviour of this client's job if it runs.
  IdempotencyCoordinator* node = nullptr;
  Duration start_delay{};
  bool is_streaming = false;
  Duration timeout = 1min;
  IdempotentJobResult job_result = IdempotentJobResult::answered;
  bool disables_store = false;

  net::Request http_request{.path = "/v1/chat/completions", .body = "{}"};
  net::Cancellation disconnect_token;
  int status = 0;
  std::string body;
};

class Idempotency : public testing::Test {
 protected:
  Idempotency() {
    first.node = &local_node;
    second.node = &remote_node;
    second.start_delay = 1ms;
  }

  void run_clients() {
    loop.spawn(send_request(first));
    loop.spawn(send_request(second));
    loop.run();
  }

  net::Task<> send_request(FakeClient& client) {
    co_await net::sleep_until(net::Clock::now() + client.start_delay, client.disconnect_token);
    const Caller caller{.idempotency_key = "key"};
    const IdempotencyCoordinator::Request request{.caller = caller,
                                                  .codec = dialect::get_codec(Dialect::chat),
                                                  .is_streaming = client.is_streaming,
                                                  .side_effects = false,
                                                  .keep_alive = 1ms,
                                                  .timeout = client.timeout};
    co_await client.node->serve(request, client,
                                [&](net::Exchange& exchange) { return run_job(client, exchange); });
    if (++served_count == 2) {
      loop.stop();
    }
  }

  net::Task<IdempotentJobResult> run_job(const FakeClient& client, net::Exchange& exchange) {
    ++run_count;
    co_await net::sleep_until(net::Clock::now() + 200ms, exchange.get_disconnect_token());
    store.is_unavailable = client.disables_store;
    const bool answered = client.job_result == IdempotentJobResult::answered;
    exchange.respond(answered ? 200 : 400, {}, answered ? "answer" : "mistake");
    co_return client.job_result;
  }

  FakeRecordStore store;
  IdempotencyCoordinator local_node{store};
  IdempotencyCoordinator remote_node{store};
  FakeClient first;
  FakeClient second;
  int run_count = 0;
  int served_count = 0;
  net::Loop loop;
};

TEST_F(Idempotency, StreamOnAnotherNodeReceivesKeepAlivesThenReply) {
  second.is_streaming = true;
  run_clients();
  EXPECT_TRUE(second.body.starts_with(": keep-alive\n\n") && second.body.ends_with("\n\nanswer"))
      << second.body;
  EXPECT_EQ(run_count, 1);
}

TEST_F(Idempotency, StreamThatRerunsJobAndFailsReceivesErrorEvent) {
  first.job_result = second.job_result = IdempotentJobResult::failed;
  second.is_streaming = true;
  run_clients();
  EXPECT_EQ(first.status, 400);
  EXPECT_EQ(second.status, 200);
  EXPECT_TRUE(contains(second.body, "data: {\"error\"") && contains(second.body, "mistake")) << second.body;
  EXPECT_EQ(run_count, 2);
}

TEST_F(Idempotency, WaitTimesOutWithConflict) {
  second.timeout = {};
  run_clients();
  EXPECT_EQ(second.status, 409);
  EXPECT_EQ(run_count, 1);
}

TEST_F(Idempotency, EvictedReplyDoesNotRerunJob) {
  store.evicts_records = true;
  run_clients();
  EXPECT_EQ(second.status, 409);
  EXPECT_EQ(run_count, 1);
}

TEST_F(Idempotency, JobDoesNotRunWhileStoreIsUnavailable) {
  store.is_unavailable = true;
  run_clients();
  EXPECT_EQ(first.status, 503);
  EXPECT_EQ(run_count, 0);
}

TEST_F(Idempotency, UnstoredReplyIsServedFromMemory) {
  first.disables_store = true;
  second.node = &local_node;
  second.start_delay = 400ms;
  run_clients();
  EXPECT_EQ(first.body, "answer");
  EXPECT_EQ(second.body, "answer");
  EXPECT_EQ(run_count, 1);
}

TEST(JobRecord, DecodeRejectsTruncatedInputAndOtherVersions) {
  JobRecord record{.state = JobState::answered, .fingerprint = "f", .owner = "o", .body = "a\n b"};
  record.head.headers.add("date", "12:00");
  const std::string bytes = encode(record);
  EXPECT_EQ(encode(decode_job_record(bytes).value_or(JobRecord{})), bytes);
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_FALSE(decode_job_record(bytes.substr(0, size))) << size;
  }
  EXPECT_FALSE(decode_job_record("job/2" + bytes.substr(5)));
}

}  // namespace
}  // namespace tsugi::gateway
