#include "sim/local_client.hpp"

#include "dialect/codec.hpp"
#include "net/http_client_call.hpp"
#include "net/loop.hpp"

namespace tsugi::sim {
namespace {

net::Task<> fetch_response(std::uint16_t port, const LocalRequest& request, LocalResponse& response) {
  const Origin origin{.host = "127.0.0.1", .port = port};
  const std::string_view body = request.body;
  const net::HttpClientCall::OutgoingRequest message{
      .method = request.method, .target = request.path, .headers = request.headers, .body = {&body, 1}};
  const net::Deadline deadline = net::Clock::now() + request.timeout;
  net::Cancellation never_cancelled;
  net::HttpClientCall call(origin, never_cancelled);

  response.error = co_await call.start(message, request.timeout, deadline);
  if (response.error == net::CallError::none) {
    response.status = call.get_status();
    for (const Header& header : call.get_headers()) {
      response.headers.emplace(header.name, header.value);
    }
    constexpr std::size_t max_body_size = std::size_t{64} << 20;
    const net::HttpClientCall::BodyChunk chunk = co_await call.read_all(max_body_size, deadline);
    response.error = chunk.error;
    response.body = chunk.bytes;
  }
  net::Loop::get_current().stop();
}

}  // namespace

std::string LocalResponse::get_header(std::string_view name) const {
  const auto it = headers.find(name);
  return it == headers.end() ? std::string{} : it->second;
}

std::string get_generation_path(Dialect dialect) {
  return std::string(dialect == Dialect::messages ? "" : "/v1")
      .append(dialect::get_codec(dialect).paths.generation);
}

LocalResponse send_local_request(std::uint16_t port, const LocalRequest& request) {
  LocalResponse response;
  net::Loop loop;
  loop.spawn(fetch_response(port, request, response));
  loop.run();
  return response;
}

}  // namespace tsugi::sim
