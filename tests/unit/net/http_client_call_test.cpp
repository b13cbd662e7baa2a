#include "net/http_client_call.hpp"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "net/support.hpp"

namespace tsugi::net {
namespace {

using testing::HasSubstr;

struct CallOptions {
  std::string method = "POST";
  std::string target = "/v1?a";
  std::vector<std::string> body = {"he", "", "llo"};
  bool use_pool = true;
  /// Read with `read_all`.
  std::optional<std::size_t> limit;
  bool stop_after_head = false;
  bool retry_on_timeout = false;
  Duration connect_timeout = 10s;
  Duration timeout = 10s;
  Duration cancel_after = 1h;
};

struct CallResult {
  CallError error = CallError::none;
  int status = 0;
  std::string header;
  std::string body;
  std::string cause;
  bool stale = false;
  bool request_sent = false;
};

Task<CallError> read_body(HttpClientCall& call, const CallOptions& options, std::string& body) {
  HttpClientCall::BodyChunk chunk;
  while (!chunk.is_last && (chunk.error == CallError::none || options.retry_on_timeout)) {
    if (options.limit) {
      chunk = co_await call.read_all(*options.limit, Clock::now() + options.timeout);
    } else {
      chunk = co_await call.read(Clock::now() + (options.retry_on_timeout ? 1ms : options.timeout));
    }
    body += chunk.bytes;
  }
  co_return chunk.error;
}

Task<CallResult> perform_call(Origin origin, CallOptions options) {
  Cancellation cancellation;
  DeadlineTimer timer;
  timer.set(Clock::now() + options.cancel_after, [&cancellation] { cancellation.request(); });
  HttpClientCall call{origin, cancellation};
  HeaderBlock headers;
  headers.add("x-b", "c");
  const std::vector<std::string_view> body{options.body.begin(), options.body.end()};
  CallResult result;
  result.error = co_await call.start({options.method, options.target, headers, body, options.use_pool},
                                     options.connect_timeout, Clock::now() + options.timeout);
  if (options.stop_after_head) {
    call.release_when_finished();
  } else if (result.error == CallError::none) {
    result.error = co_await read_body(call, options, result.body);
  }
  result.status = call.get_status();
  result.header = find_header(call.get_headers(), "x-a");
  result.cause = call.describe_error(result.error);
  result.stale = call.was_stale();
  result.request_sent = call.is_request_sent();
  co_return result;
}

const std::string ok_head = "HTTP/1.1 200 OK\r\nX-A: B\r\n";
const std::string complete_response = ok_head + "Content-Length: 5\r\n\r\nworld";
const std::string chunked_head = ok_head + "Transfer-Encoding: chunked\r\n\r\n";

class CallTest : public testing::Test {
 protected:
  std::future<CallResult> start_call(CallOptions options = {}) {
    return thread.start(perform_call(origin, std::move(options)));
  }

  static void send_response(TestSocket& server, std::string_view response) {
    EXPECT_THAT(server.read_through("hello"), testing::EndsWith("hello"));
    server.write(response);
  }

  /// Returns the server side of a pooled connection.
  TestSocket create_pooled_connection() {
    auto call = start_call();
    TestSocket server = listener.accept();
    send_response(server, complete_response);
    EXPECT_EQ(call.get().body, "world");
    return server;
  }

  TestListener listener;
  Origin origin{.host = "127.0.0.1", .port = listener.get_port()};
  LoopThread thread;
};

TEST_F(CallTest, ReadsResponsesSplitAtEveryByteOnOneConnection) {
  TestSocket server = create_pooled_connection();
  const std::string request = fmt::format(
      "POST /v1?a HTTP/1.1\r\nhost: 127.0.0.1:{}\r\ncontent-length: 5\r\nx-b: c\r\n\r\nhello", origin.port);
  const std::vector<std::pair<std::string, std::string>> cases{
      {complete_response, "world"},
      {chunked_head + "2;a=b\r\nwo\r\n3\r\nrld\r\n0\r\nt: 1\r\n\r\n", "world"},
      {chunked_head + "0\r\n\r\n", ""},
      {"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nx-a: no\r\n\r\n" + complete_response, "world"},
  };
  for (const auto& [response, body] : cases) {
    for (std::size_t split = 1; split <= response.size(); ++split) {
      auto call = start_call({.limit = split % 2 == 0 ? std::optional<std::size_t>{5} : std::nullopt});
      ASSERT_EQ(server.read(request.size()), request);
      server.write_slowly(response, split, split == 1 ? 1 : response.size());
      const CallResult result = call.get();
      ASSERT_EQ(std::tie(result.error, result.status, result.header, result.body),
                std::tuple(CallError::none, 200, "B", body))
          << response << split;
    }
  }
}

TEST_F(CallTest, DistinguishesCompleteAndTruncatedBodies) {
  using enum CallError;
  const std::vector<std::tuple<std::string, CallError, std::string>> cases{
      {ok_head + "\r\nto the end", none, "to the end"},
      {"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n", none, ""},
      {ok_head + "Content-Length: 9\r\n\r\npart", closed, "part"},
      {chunked_head + "4\r\npart\r\n", closed, "part"},
      {chunked_head + "4\r\npart\r\nzz\r\n", malformed, "part"},
      {ok_head, closed, ""},
      {"", closed, ""},
      {"SSH-2.0-server\r\n", malformed, ""},
      {ok_head + "Transfer-Encoding: gzip\r\n\r\nx", malformed, ""},
      {ok_head + "x: " + std::string(70'000, 'x'), malformed, ""},
  };
  for (const auto& [response, error, body] : cases) {
    for (const auto limit : {std::optional<std::size_t>{}, std::optional<std::size_t>{100}}) {
      auto call = start_call({.limit = limit});
      TestSocket server = listener.accept();
      send_response(server, response);
      server.close();
      const CallResult result = call.get();
      EXPECT_EQ(std::tie(result.error, result.body), std::tie(error, body)) << response.substr(0, 100);
    }
  }
}

TEST_F(CallTest, EnforcesLimitAndExpectsNoBodyAfterHead) {
  TestSocket server = create_pooled_connection();
  auto head = start_call({.method = "HEAD"});
  send_response(server, ok_head + "Content-Length: 5\r\n\r\n");
  EXPECT_EQ(head.get().error, CallError::none);
  auto call = start_call({.limit = 4});
  send_response(server, complete_response);
  EXPECT_EQ(call.get().error, CallError::too_large);
}

TEST_F(CallTest, EvictsIdleConnectionOnUnsolicitedData) {
  TestSocket server = create_pooled_connection();
  server.write("HTTP/1.1 408 Timeout\r\n\r\n");
  server.read_to_end();
  EXPECT_TRUE(server.was_closed() || server.was_reset());
  create_pooled_connection();
}

TEST_F(CallTest, ReportsPooledConnectionClosedWithoutResponseAsStale) {
  TestSocket stale = create_pooled_connection();
  auto call = start_call();
  send_response(stale, "");
  stale.close();
  EXPECT_TRUE(call.get().stale);
  EXPECT_FALSE(listener.has_pending_connection());
}

TEST_F(CallTest, IsNotStaleOnceAResponseBegan) {
  TestSocket server = create_pooled_connection();
  auto call = start_call();
  send_response(server, "HT");
  server.close();
  const CallResult result = call.get();
  EXPECT_EQ(result.error, CallError::closed);
  EXPECT_FALSE(result.stale);
}

TEST_F(CallTest, OpensNewConnectionWhenPoolIsDisabled) {
  const TestSocket unused = create_pooled_connection();
  auto call = start_call({.use_pool = false});
  EXPECT_THAT(listener.accept().read_through("hello"), HasSubstr("hello"));
  const CallResult result = call.get();
  EXPECT_EQ(result.error, CallError::closed);
  EXPECT_TRUE(result.request_sent);
  EXPECT_FALSE(listener.has_pending_connection());
}

TEST_F(CallTest, ReturnsResponseReceivedWhileWriting) {
  const TestCertificate certificate{"IP:127.0.0.1"};
  origin.ca_file = certificate.get_file();
  for (const int variant : {0, 1, 2, 3}) {
    origin.tls = variant >= 2;
    auto call = start_call({.body = {make_numbered_text(20'000'000)}});
    TestSocket server = listener.accept();
    ASSERT_TRUE(!origin.tls || server.accept_tls(certificate));
    server.read_through("\r\n\r\n");
    server.write("HTTP/1.1 413 Large\r\nContent-Length: 2\r\n\r\nno");
    if (variant % 2 == 1) {
      server.close();
    }
    const CallResult result = call.get();
    EXPECT_EQ(std::tie(result.error, result.status, result.body), std::tuple(CallError::none, 413, "no"))
        << variant;
  }
}

TEST_F(CallTest, PoolsConnectionAfterBackgroundDrain) {
  auto first = start_call({.stop_after_head = true});
  TestSocket server = listener.accept();
  send_response(server, chunked_head);
  first.get();
  server.write("0\r\n\r\n");
  std::this_thread::sleep_for(100ms);
  auto second = start_call();
  send_response(server, complete_response);
  EXPECT_EQ(second.get().body, "world");
}

TEST_F(CallTest, ContinuesReadingAfterTimeout) {
  auto call = start_call({.retry_on_timeout = true});
  TestSocket server = listener.accept();
  send_response(server, chunked_head + "1\r\na\r\n");
  std::this_thread::sleep_for(20ms);
  server.write("1\r\nb\r\n0\r\n\r\n");
  EXPECT_EQ(call.get().body, "ab");
}

TEST_F(CallTest, TimesOutOrCancelsOnUnresponsiveServer) {
  EXPECT_EQ(start_call({.timeout = 200ms}).get().error, CallError::timeout);
  EXPECT_EQ(start_call({.cancel_after = 20ms}).get().error, CallError::cancelled);
  origin.tls = true;
  EXPECT_EQ(start_call({.connect_timeout = 20ms}).get().error, CallError::connect_timeout);
  EXPECT_EQ(start_call({.cancel_after = 20ms}).get().error, CallError::cancelled);
}

TEST_F(CallTest, ReportsErrorsBeforeSending) {
  EXPECT_EQ(start_call({.target = "/a\r\nb"}).get().error, CallError::malformed);
  origin.port = TestListener{}.get_port();
  const CallResult result = start_call().get();
  EXPECT_EQ(std::tie(result.error, result.cause, result.request_sent),
            std::tuple(CallError::connect, "connection refused", false));
  // Too long for a DNS query, so no name server is contacted.
  origin.host = std::string(300, 'a');
  EXPECT_EQ(start_call().get().error, CallError::resolve);
}

TEST_F(CallTest, TransfersLargeBodiesOverTlsAndCoalescesSmallChunks) {
  const TestCertificate certificate{"DNS:localhost"};
  origin = {.tls = true, .host = "localhost", .port = listener.get_port(), .ca_file = certificate.get_file()};
  auto small = start_call();
  TestSocket server = listener.accept();
  ASSERT_TRUE(server.accept_tls(certificate));
  EXPECT_EQ(server.get_server_name(), "localhost");
  EXPECT_THAT(server.read_once(), testing::AllOf(testing::StartsWith("POST"), testing::EndsWith("hello")));
  server.write(complete_response);
  EXPECT_EQ(small.get().body, "world");

  const std::string text = make_numbered_text(8'000'000);
  CallOptions options{.body = {}, .limit = text.size()};
  for (std::size_t offset = 0, size = 1; offset < text.size(); offset += size, size += size / 50 + 1) {
    options.body.push_back(text.substr(offset, size));
  }
  auto large = start_call(options);
  server.read_through("\r\n\r\n");
  std::this_thread::sleep_for(100ms);
  EXPECT_TRUE(server.read(text.size()) == text);
  server.write(ok_head + "Content-Length: 8000000\r\n\r\n" + text);
  EXPECT_TRUE(large.get().body == text);
}

TEST_F(CallTest, RequiresCloseNotifyToEndTlsBody) {
  const TestCertificate certificate{"IP:127.0.0.1"};
  origin.tls = true;
  origin.ca_file = certificate.get_file();
  for (const CallError expected : {CallError::none, CallError::closed}) {
    auto call = start_call();
    TestSocket server = listener.accept();
    ASSERT_TRUE(server.accept_tls(certificate));
    EXPECT_EQ(server.get_server_name(), "");
    send_response(server, ok_head + "\r\ntext");
    if (expected == CallError::none) {
      server.close_tls();
    }
    server.close();
    const CallResult result = call.get();
    EXPECT_EQ(std::tie(result.error, result.body), std::tuple(expected, "text"));
  }
}

TEST_F(CallTest, RejectsInvalidCertificate) {
  const TestCertificate valid{"DNS:localhost"};
  const TestCertificate expired{"DNS:localhost", -3600};
  const TestCertificate other{"DNS:other.test"};
  const std::vector<std::tuple<const TestCertificate*, std::string, std::string, std::string>> cases{
      {&valid, "localhost", "", "self-signed"},
      {&valid, "127.0.0.1", valid.get_file(), "IP address mismatch"},
      {&valid, "localhost", valid.get_file() + ".absent", ".absent: No such file"},
      {&expired, "localhost", expired.get_file(), "certificate has expired"},
      {&other, "localhost", other.get_file(), "hostname mismatch"},
  };
  for (const auto& [certificate, host, ca_file, cause] : cases) {
    origin = {.tls = true, .host = host, .port = listener.get_port(), .ca_file = ca_file};
    auto call = start_call();
    EXPECT_FALSE(listener.accept().accept_tls(*certificate));
    const CallResult result = call.get();
    EXPECT_EQ(result.error, CallError::tls);
    EXPECT_THAT(result.cause, HasSubstr(cause));
    EXPECT_FALSE(result.request_sent);
  }
}

}  // namespace
}  // namespace tsugi::net
