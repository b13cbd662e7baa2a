#include "net/server.hpp"

#include <map>
#include <semaphore>

#include <fcntl.h>
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <sys/resource.h>

#include "net/support.hpp"

namespace tsugi::net {
namespace {

using testing::EndsWith;
using testing::HasSubstr;
using testing::StartsWith;

class TestService : public Service {
 public:
  Task<> serve(Exchange& exchange) override {
    const Request& request = exchange.get_request();
    const HeaderBlock no_headers;
    if (request.path == "/echo") {
      // AddressSanitizer reports an error if the padding is missing.
      std::ignore = std::string{request.body.data() + request.body.size(), body_padding};
      exchange.respond(
          200, no_headers,
          fmt::format("{}{}{}", request.query, find_header(request.headers, "x-a"), request.body));
    } else if (request.path == "/thread") {
      exchange.respond(200, no_headers, fmt::format("{};", gettid()));
    } else if (request.path == "/throw") {
      throw std::runtime_error("on purpose");
    } else if (request.path != "/silent") {
      exchange.begin_stream(200, no_headers, "a");
      co_await stream_response(exchange, request.path);
    }
  }

  std::string format_error_body(const LocalError& error) override {
    return fmt::format("{} {}", error.path, error.message);
  }

  std::counting_semaphore<> disconnect_observed{0};
  std::atomic<bool> can_finish = false;

 private:
  Task<> stream_response(Exchange& exchange, std::string_view path) {
    Cancellation& disconnected = exchange.get_disconnect_token();
    while (path == "/hold" && !can_finish && !disconnected.is_requested()) {
      co_await sleep_until(Clock::now() + 1ms, disconnected);
    }
    while (path == "/flood" && !disconnected.is_requested()) {
      exchange.send(make_numbered_text(50'000));
      if (exchange.is_above_high_watermark()) {
        co_await exchange.wait_until_drained();
      }
    }
    if (disconnected.is_requested()) {
      disconnect_observed.release();
    }
    exchange.send("");
    exchange.send("bc");
    if (path != "/unfinished") {
      exchange.end_stream("d");
    }
  }
};

std::string format_get_request(std::string_view path) {
  return fmt::format("GET {} HTTP/1.1\r\n\r\n", path);
}

std::string format_ok_response(std::string_view body, std::string_view fields = "") {
  return fmt::format("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n{}\r\n{}", body.size(), fields, body);
}

const std::string stream_head = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";
const std::string stream_end = "2\r\nbc\r\n1\r\nd\r\n0\r\n\r\n";
const std::string post_line = "POST /echo HTTP/1.1\r\n";
const std::string chunked_post = post_line + "Transfer-Encoding: chunked\r\n\r\n";

class ServerTest : public testing::Test {
 protected:
  TestSocket connect_client(std::string_view bytes = "") {
    if (!server) {
      server.emplace(options, service);
    }
    TestSocket client = TestSocket::connect_to(server->get_port());
    client.write(bytes);
    return client;
  }

  ServerOptions options{.host = "127.0.0.1"};
  TestService service;
  std::optional<Server> server;
};

TEST_F(ServerTest, ServesRequestsSplitAtEveryByteOnOneConnection) {
  const std::vector<std::pair<std::string, std::string>> exchanges{
      {"GET /echo?q=1 HTTP/1.1\r\nX-A: B\r\n\r\n", format_ok_response("q=1B")},
      {"\r\n" + format_get_request("http://localhost/echo?q"), format_ok_response("q")},
      {post_line + "Content-Length: 5\r\n\r\nhello", format_ok_response("hello")},
      {chunked_post + "2;x=y\r\nhe\r\n3\r\nllo\r\n0\r\nx-a: trailer\r\n\r\n", format_ok_response("hello")},
      {chunked_post + "0\r\n\r\n", format_ok_response("")},
      {"HEAD /echo?abc HTTP/1.1\r\n\r\n", "HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\n"},
      {"HEAD /stream HTTP/1.1\r\n\r\n", stream_head},
      {format_get_request("/stream"), stream_head + "1\r\na\r\n" + stream_end},
      {"GET /echo HTTP/1.0\r\nConnection: keep-alive\r\n\r\n",
       format_ok_response("", "connection: keep-alive\r\n")},
  };
  TestSocket client = connect_client();
  std::string requests;
  std::string responses;
  for (const auto& [request, response] : exchanges) {
    for (std::size_t split = 1; split <= request.size(); ++split) {
      client.write_slowly(request, split, split == 1 ? 1 : request.size());
      ASSERT_EQ(client.read(response.size()), response) << request << split;
    }
    requests += request;
    responses += response;
  }
  client.write(requests);
  EXPECT_EQ(client.read(responses.size()), responses);
}

TEST_F(ServerTest, ClosesOnConnectionCloseOrHttp10) {
  const std::string close_header = "connection: close\r\n";
  EXPECT_EQ(connect_client("GET /echo HTTP/1.1\r\nConnection: close\r\n\r\n").read_to_end(),
            format_ok_response("", close_header));
  EXPECT_EQ(connect_client("GET /echo HTTP/1.0\r\n\r\n").read_to_end(), format_ok_response("", close_header));
  EXPECT_EQ(connect_client("GET /stream HTTP/1.0\r\n\r\n").read_to_end(),
            "HTTP/1.1 200 OK\r\n" + close_header + "\r\nabcd");
}

TEST_F(ServerTest, RejectsInvalidRequestsWithCause) {
  options.max_body = 10;
  options.max_header = 200;
  options.header_timeout = options.body_timeout = 50ms;
  const std::vector<std::array<std::string, 3>> cases{
      {"\x16\x03\x01 hello\r\n\r\n", "400", "bad method"},
      {post_line + "Transfer-Encoding: gzip\r\n\r\n", "400",
       "/echo The request is not valid HTTP: bad Transfer"},
      {post_line + "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", "400", "Transfer-Encoding"},
      {post_line + "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n", "400",
       "Transfer-Encoding"},
      {post_line + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", "400", "Transfer-Encoding"},
      {post_line + "Transfer-Encoding: chunked\r\nContent-Length: 1\r\n\r\n", "400", "Content-Length"},
      {post_line + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", "400", "Content-Length"},
      {post_line + "Content-Length: -1\r\n\r\n", "400", "Content-Length"},
      {"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n", "400", "Transfer-Encoding"},
      {chunked_post + "z\r\n", "400", "bad chunk"},
      {post_line + "Expect: 100-continue\r\nContent-Length: 11\r\n\r\n", "413",
       "/echo The request body is over"},
      {chunked_post + "b\r\n01234567890\r\n0\r\n\r\n", "413", "10 bytes"},
      {post_line + "x: " + std::string(200, 'x') + "\r\n\r\n", "431", "200 bytes"},
      {chunked_post + "0\r\nx: " + std::string(20'000, 'x'), "431", "200 bytes"},
      {post_line, "408", "too slowly"},
      {post_line + "Content-Length: 5\r\n\r\nab", "408", "/echo"},
      {format_get_request("/throw"), "500", "/throw"},
      {format_get_request("/silent"), "500", "/silent"},
  };
  for (const auto& [request, status, cause] : cases) {
    TestSocket client = connect_client(request);
    EXPECT_THAT(client.read_to_end(), testing::AllOf(StartsWith("HTTP/1.1 " + status), HasSubstr(cause)));
    EXPECT_TRUE(client.was_closed()) << cause;
  }
}

TEST_F(ServerTest, AcceptsBodyLargerThanHeaderLimitInOneWrite) {
  options.max_header = 100;
  const std::string body = make_numbered_text(1000);
  EXPECT_EQ(
      connect_client(post_line + "Content-Length: 1000\r\n\r\n" + body).read(format_ok_response(body).size()),
      format_ok_response(body));
}

TEST_F(ServerTest, Sends100ContinueAndEchoesLargeBody) {
  const std::string body = make_numbered_text(9'000'000);
  TestSocket client = connect_client(post_line + "Expect: 100-Continue\r\nContent-Length: 9000000\r\n\r\n");
  EXPECT_EQ(client.read_through("\r\n\r\n"), "HTTP/1.1 100 Continue\r\n\r\n");
  client.write(body);
  EXPECT_TRUE(client.read(format_ok_response(body).size()) == format_ok_response(body));
}

TEST_F(ServerTest, Delivers413WhileClientIsStillSending) {
  options.max_body = 1000;
  TestSocket client = connect_client(post_line + "Content-Length: 20000000\r\n\r\n");
  EXPECT_TRUE(client.write(make_numbered_text(20'000'000)));
  EXPECT_THAT(client.read_to_end(), StartsWith("HTTP/1.1 413"));
}

TEST_F(ServerTest, ClosesIdleConnectionWithoutResponse) {
  options.idle_timeout = 20ms;
  TestSocket client = connect_client();
  EXPECT_EQ(client.read_to_end(), "");
  EXPECT_TRUE(client.was_closed());
}

TEST_F(ServerTest, ResetsAnUnfinishedStream) {
  TestSocket client = connect_client(format_get_request("/unfinished"));
  EXPECT_THAT(client.read_to_end(), testing::Not(EndsWith("0\r\n\r\n")));
  EXPECT_TRUE(client.was_reset());
}

TEST_F(ServerTest, NotifiesHandlerOnDisconnectOrSendTimeout) {
  options.send_timeout = 50ms;
  connect_client(format_get_request("/hold")).read_through("a\r\n");
  EXPECT_TRUE(service.disconnect_observed.try_acquire_for(10s));
  const TestSocket stalled_client = connect_client(format_get_request("/flood"));
  EXPECT_TRUE(service.disconnect_observed.try_acquire_for(10s));
}

TEST_F(ServerTest, BuffersRequestPipelinedDuringStream) {
  TestSocket client = connect_client(format_get_request("/hold"));
  client.read_through("1\r\na\r\n");
  client.write_slowly(format_get_request("/echo?next"), 5, 5);
  service.can_finish = true;
  EXPECT_EQ(client.read_through("next"), stream_end + format_ok_response("next"));
}

TEST_F(ServerTest, DistributesConnectionsEvenly) {
  options.threads = 3;
  std::map<std::string, int> counts_by_thread;
  for (int count = 0; count < 6; ++count) {
    ++counts_by_thread[connect_client(format_get_request("/thread")).read_through(";")];
  }
  EXPECT_THAT(counts_by_thread,
              testing::AllOf(testing::SizeIs(3), testing::Each(testing::Pair(testing::_, 2))));
}

TEST_F(ServerTest, ThrowsIfPortIsInUse) {
  connect_client();
  options.port = server->get_port();
  EXPECT_THAT([&] { Server(options, service); },
              testing::ThrowsMessage<std::runtime_error>(
                  HasSubstr(fmt::format("127.0.0.1:{}: Address already in use", options.port))));
}

TEST_F(ServerTest, RecoversFromDescriptorExhaustion) {
  TestSocket first = connect_client(format_get_request("/echo?1"));
  first.read_through("\r\n\r\n1");
  rlimit original_limit{};
  getrlimit(RLIMIT_NOFILE, &original_limit);
  const int lowest_free = open("/dev/null", O_RDONLY);
  close(lowest_free);
  const rlimit reduced_limit{static_cast<rlim_t>(lowest_free) + 1, original_limit.rlim_max};
  setrlimit(RLIMIT_NOFILE, &reduced_limit);
  TestSocket second = connect_client(format_get_request("/echo?2"));
  std::this_thread::sleep_for(20ms);
  setrlimit(RLIMIT_NOFILE, &original_limit);
  EXPECT_EQ(second.read(format_ok_response("2").size()), format_ok_response("2"));
}

TEST_F(ServerTest, ShutdownLetsOpenExchangesFinish) {
  options.threads = 2;
  TestSocket idle = connect_client();
  TestSocket busy = connect_client(format_get_request("/hold"));
  busy.read_through("1\r\na\r\n");
  auto stopped = std::async(std::launch::async, [&] { server->shutdown(1min); });
  EXPECT_EQ(idle.read_to_end(), "");
  EXPECT_TRUE(idle.was_closed());
  service.can_finish = true;
  EXPECT_EQ(busy.read_to_end(), stream_end);
  busy.close();
  stopped.get();
}

TEST_F(ServerTest, ShutdownCancelsExchangesAfterGracePeriod) {
  TestSocket busy = connect_client(format_get_request("/hold"));
  busy.read_through("1\r\na\r\n");
  server->shutdown(10ms);
  EXPECT_TRUE(service.disconnect_observed.try_acquire());
  EXPECT_EQ(busy.read_to_end(), "");
  EXPECT_TRUE(busy.was_reset());
}

}  // namespace
}  // namespace tsugi::net
