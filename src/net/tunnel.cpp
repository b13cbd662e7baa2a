#include "net/tunnel.hpp"

#include <vector>

#include <fmt/format.h>
#include <openssl/evp.h>

#include "net/header_block.hpp"
#include "net/http1_reader.hpp"

namespace tsugi::net {
namespace {

using ReadStatus = Http1Reader::ReadStatus;

constexpr std::size_t max_proxy_head_size = std::size_t{64} << 10;

std::string encode_base64(std::string_view text) {
  std::vector<unsigned char> encoded((4 * ((text.size() + 2) / 3)) + 1);
  const int size = EVP_EncodeBlock(encoded.data(), reinterpret_cast<const unsigned char*>(text.data()),
                                   static_cast<int>(text.size()));
  return {encoded.begin(), encoded.begin() + size};
}

std::string format_connect_request(const Origin& origin) {
  const std::string target = format_host_port(origin.host, origin.port);
  HeaderBlock headers;
  headers.add("Host", target);
  if (!origin.proxy->credentials.empty()) {
    headers.add("Proxy-Authorization", "Basic " + encode_base64(origin.proxy->credentials));
  }
  return fmt::format("CONNECT {} HTTP/1.1\r\n{}\r\n", target, headers.get_text());
}

/// Reads until the socket would block or the final response head is complete, which returns `ok`.
ReadStatus read_proxy_response(Http1Reader& reader, Stream& stream) {
  const ParsedMessage& response = reader.get_message();
  ReadStatus read_status = ReadStatus::ok;
  while (read_status == ReadStatus::ok && !response.head_done) {
    read_status = reader.advance(stream);
    if (response.head_done && response.status < 200) {
      reader.begin(Http1Reader::MessageType::response_to_head);
    }
  }
  return read_status;
}

/// Omits the proxy's response text, which may echo the credentials.
std::string describe_proxy_rejection(int status, const Proxy& proxy) {
  if (status != 407) {
    return fmt::format("it rejected the tunnel with status {}", status);
  }
  return proxy.credentials.empty() ? "it requires a user name and password (status 407)"
                                   : "it rejected the user name and password (status 407)";
}

}  // namespace

Task<ConnectResult> open_tunnel(Stream stream, const Origin& origin, Deadline deadline,
                                Cancellation& cancellation) {
  const std::string text = format_connect_request(origin);
  const std::string_view request = text;
  const Cancellation::Hook hook{cancellation, [&stream] { stream.interrupt(); }};
  Http1Reader reader{max_proxy_head_size};
  // As with HEAD, the response has no body, regardless of its headers.
  reader.begin(Http1Reader::MessageType::response_to_head);
  std::size_t sent = 0;
  ReadStatus read_status = ReadStatus::would_block;
  while (read_status == ReadStatus::would_block) {
    if (sent < request.size()) {
      sent += stream.write({&request, 1}, sent).bytes;
    }
    read_status = read_proxy_response(reader, stream);
    if (read_status == ReadStatus::would_block &&
        (cancellation.is_requested() || !co_await stream.wait_until_ready(deadline))) {
      co_return ConnectResult::make_interrupted(cancellation, "opening the tunnel");
    }
  }
  if (read_status == ReadStatus::closed) {
    co_return ConnectResult::make_failure(CallError::connect, stream.get_error());
  }
  const int status = reader.get_message().status;
  if (read_status == ReadStatus::ok && status >= 300) {
    co_return ConnectResult::make_failure(CallError::connect,
                                          describe_proxy_rejection(status, *origin.proxy));
  }
  // In TLS the client sends first, so no bytes may follow the response.
  if (read_status != ReadStatus::ok || reader.has_unparsed()) {
    co_return ConnectResult::make_failure(CallError::connect, "its response is not valid HTTP");
  }
  co_return ConnectResult{.stream = std::move(stream)};
}

}  // namespace tsugi::net
