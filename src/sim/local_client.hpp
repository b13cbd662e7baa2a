#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "core/model.hpp"
#include "net/call_error.hpp"
#include "net/header_block.hpp"

namespace tsugi::sim {

/// A complete or partial HTTP response.
struct LocalResponse {
  net::CallError error = net::CallError::none;
  int status = 0;
  std::map<std::string, std::string, std::less<>> headers;
  std::string body;

  /// Returns an empty string if the header is absent.
  std::string get_header(std::string_view name) const;
};

struct LocalRequest {
  std::string_view method = "POST";
  std::string path;
  net::HeaderBlock headers;
  std::string body;
  std::chrono::milliseconds timeout = std::chrono::seconds{30};
};

/// Returns the generation endpoint of `dialect`, on both the mock and the gateway.
std::string get_generation_path(Dialect dialect);

/// Sends `request` to `port` on loopback, and blocks until the call ends.
LocalResponse send_local_request(std::uint16_t port, const LocalRequest& request);

}  // namespace tsugi::sim
