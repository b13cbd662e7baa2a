// `Job` against a scripted upstream and a recording client.
#include "gateway/job/job.hpp"

#include <future>
#include <mutex>

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "config/load.hpp"
#include "gateway/idempotency/recording_exchange.hpp"
#include "gateway/job/delivery.hpp"
#include "net/server.hpp"
#include "scoped_temp_directory.hpp"

namespace tsugi::gateway {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// Answers each call with the next scripted response.
class FakeUpstream final : public net::Service {
 public:
  struct Response {
    int status = 200;
    std::string body;
  };

  void add_response(Response response) {
    const std::scoped_lock lock(mutex_);
    responses_.push_back(std::move(response));
  }

  /// Returns the member `key` of each request received.
  std::vector<std::string> get_request_members(std::string_view key) {
    const std::scoped_lock lock(mutex_);
    std::vector<std::string> members(bodies_.size());
    std::ranges::transform(bodies_, members.begin(), [key](const std::string& body) {
      return std::string(json::Document(body).get_root()[key].get_raw());
    });
    return members;
  }

  net::Task<> serve(net::Exchange& exchange) override {
    const std::scoped_lock lock(mutex_);
    bodies_.emplace_back(exchange.get_request().body);
    const Response response = responses_.at(bodies_.size() - 1);
    net::HeaderBlock headers;
    headers.add("content-type",
                response.body.starts_with("data:") ? "text/event-stream" : "application/json");
    exchange.respond(response.status, headers, response.body);
    co_return;
  }
  std::string format_error_body(const net::LocalError& error) override { return error.message; }

 private:
  std::mutex mutex_;
  std::vector<Response> responses_;
  std::vector<std::string> bodies_;
};

FakeUpstream::Response make_answer(std::string_view text) {
  return {.body = fmt::format(
              R"({{"choices":[{{"message":{{"role":"assistant","content":"{}"}},"finish_reason":"stop"}}],)"
              R"("usage":{{"prompt_tokens":1000,"completion_tokens":100}}}})",
              text)};
}

FakeUpstream::Response make_error(int status, std::string_view message) {
  return {status, fmt::format(R"({{"error":{{"message":"{}"}}}})", message)};
}

std::string make_chunk(std::string_view text, std::string_view finish_reason = "null") {
  return fmt::format(
      R"(data: {{"id":"c","choices":[{{"index":0,"delta":{{"content":"{}"}},"finish_reason":{}}}]}})"
      "\n\n",
      text, finish_reason);
}

class JobTest : public testing::Test {
 protected:
  struct ClientResponse {
    int status = 0;
    std::string headers;
    std::string body;
  };

  /// `main_settings` continues the table of the model `main`.
  void configure(std::string_view main_settings) {
    const auto settings =
        config::parse_settings(fmt::format(R"(
store.path = "ledger.db"
recovery.backoff = "1ms"
providers.p = {{ dialect = "chat", base_url = "http://127.0.0.1:{}/v1", api_key_env = "KEY" }}
models.other = {{ provider = "p", window = 8000, price = {{ input = 1, output = 10 }} }}
[models.main]
provider = "p"
window = 8000
price = {{ input = 1, output = 10 }}
{})",
                                           server.get_port(), main_settings),
                               directory.path, [](const std::string& name) {
                                 return name == "KEY" ? std::optional<std::string>{"fake"} : std::nullopt;
                               });
    gateway.emplace(settings, process.emplace(*settings));
  }

  /// `members` are added to the request body.
  ClientResponse run_job(std::string_view members = "") {
    const net::Request http_request;
    ReplayBuffer buffer;
    RecordingExchange client(http_request, buffer);
    net::Loop loop;
    loop.spawn(run_and_stop(
        fmt::format(R"({{"model":"main","max_tokens":2000,"messages":[{{"role":"user","content":"Hi"}}]{}}})",
                    members),
        client));
    loop.run();
    const ResponseHead head = buffer.get_head();
    return {head.status, std::string(head.headers.get_text()),
            buffer.get_body() + client.take_final_chunk().value_or("")};
  }

  admission::Balance get_balance() {
    std::promise<admission::Balance> balance;
    gateway->stores.spend->get_total(gateway->settings->spend.calendar.get_day(get_wall_time()),
                                     [&](const auto& total) { balance.set_value(total.value().global); });
    return balance.get_future().get();
  }

  FakeUpstream upstream;
  net::Server server{{.host = "127.0.0.1"}, upstream};
  ScopedTempDirectory directory;
  std::optional<ProcessState> process;
  std::optional<GatewayContext> gateway;
  Caller caller;
  bool is_client_connected = true;

 private:
  net::Task<> run_and_stop(std::string body, net::Exchange& client) {
    const dialect::Request request(dialect::get_codec(Dialect::chat), std::move(body));
    const ModelSpec& model = *gateway->settings->find_client_model("main", Dialect::chat);
    const RequestContext context{.gateway = *gateway,
                                 .caller = caller,
                                 .request = request,
                                 .model = model,
                                 .requested_provider = *model.provider,
                                 .cancellation = &client.get_disconnect_token()};
    if (!is_client_connected) {
      client.abort();
    }
    ResponseWriter writer(context, client);
    Job job(context, &writer);
    if (const auto attempt = co_await job.run()) {
      deliver_result(context, *attempt, writer);
    }
    net::Loop::get_current().stop();
  }
};

TEST_F(JobTest, ForwardsAnswerUnchangedAndSettlesItsCost) {
  configure("[spend]\ndaily_limit_usd = 1");
  upstream.add_response(make_answer("Hello"));
  EXPECT_EQ(run_job().body, make_answer("Hello").body);
  EXPECT_EQ(get_balance().spent, from_dollars(0.002));
  EXPECT_EQ(get_balance().reserved, Money{});
}

TEST_F(JobTest, RetriesTransientFailure) {
  configure("");
  upstream.add_response(make_error(500, "internal error"));
  upstream.add_response(make_answer("Hello"));
  const ClientResponse response = run_job();
  EXPECT_EQ(response.status, 200);
  EXPECT_THAT(response.headers, HasSubstr("x-tsugi-attempts: 2"));
  EXPECT_THAT(response.headers, HasSubstr("x-tsugi-repairs: wait"));
}

TEST_F(JobTest, ReturnsRequestedModelsErrorIfFallbackFailsToo) {
  configure("fallbacks = ['other']");
  upstream.add_response(make_error(404, "The model main does not exist"));
  upstream.add_response(make_error(400, "unknown parameter"));
  const ClientResponse response = run_job();
  EXPECT_THAT(upstream.get_request_members("model"), ElementsAre("\"main\"", "\"other\""));
  EXPECT_EQ(response.status, 404);
  EXPECT_THAT(response.body, HasSubstr("main does not exist"));
}

TEST_F(JobTest, SendsNothingIfSpendIsDenied) {
  configure("[spend]\ndaily_limit_usd = 0.0001");
  EXPECT_EQ(run_job().status, 402);
  EXPECT_THAT(upstream.get_request_members("model"), testing::IsEmpty());
}

TEST_F(JobTest, BreakerRejectionReleasesReservationAndRatePermit) {
  configure("max_concurrent = 1\n[breaker]\nfailures_in_a_row = 1\n[spend]\ndaily_limit_usd = 1");
  caller.repairs = {};
  upstream.add_response(make_error(500, "internal error"));
  EXPECT_EQ(run_job().status, 500);
  EXPECT_EQ(run_job().status, 503);
  EXPECT_THAT(upstream.get_request_members("model"), testing::SizeIs(1));
  EXPECT_EQ(get_balance().reserved, Money{});
}

TEST_F(JobTest, ContinuesInterruptedStream) {
  configure("prefill = true");
  upstream.add_response({.body = make_chunk("The first half")});
  upstream.add_response({.body = make_chunk(" and the rest.", "\"stop\"") + "data: [DONE]\n\n"});
  const ClientResponse response = run_job(R"(,"stream":true)");
  EXPECT_EQ(dialect::read_stream(dialect::get_codec(Dialect::chat), response.body).get_text(),
            "The first half and the rest.");
  EXPECT_THAT(upstream.get_request_members("messages").at(1), HasSubstr("The first half"));
}

TEST_F(JobTest, FailedPinnedCallMovesToRequestedModelWithoutReportedRepair) {
  configure("[session_opening]\nmodel = 'other'\ncalls = 1");
  caller.session = "s";
  upstream.add_response(make_error(500, "internal error"));
  upstream.add_response(make_answer("Hello"));
  const ClientResponse response = run_job();
  EXPECT_THAT(upstream.get_request_members("model"), ElementsAre("\"other\"", "\"main\""));
  EXPECT_EQ(response.status, 200);
  EXPECT_THAT(response.headers, testing::Not(HasSubstr("x-tsugi-repairs")));
}

TEST_F(JobTest, DisconnectedClientGetsNoResponseAndNoRetry) {
  configure("");
  is_client_connected = false;
  upstream.add_response(make_error(500, "internal error"));
  EXPECT_EQ(run_job().status, 0);
  EXPECT_LE(upstream.get_request_members("model").size(), 1U);
}

}  // namespace
}  // namespace tsugi::gateway
