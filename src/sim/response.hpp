#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "dialect/api_error.hpp"
#include "sim/mock_reply.hpp"

namespace tsugi::sim {

/// The mock's response to one call. `MockProvider` writes it to a socket; the simulator classifies it
/// directly.
struct Response {
  enum class Termination : std::uint8_t { clean, reset, stall };

  /// 0 means that no response head is sent.
  int status = 200;
  std::vector<std::pair<std::string, std::string>> headers;
  bool streamed = false;
  /// The body; chunks are sent `chunk_interval` apart.
  std::vector<std::string> chunks;
  Duration chunk_interval{};
  /// For a stream, an extra delay after the first chunk, which is the start event. Otherwise, the delay
  /// before the response head.
  Duration first_output_delay{};
  Termination termination = Termination::clean;
  Usage billed;

  std::string join_chunks() const;
};

Response make_error_response(Dialect dialect, const dialect::ApiError& error);

/// Returns the response with which `fault` replaces the reply, or `nullopt` if a reply starts.
std::optional<Response> make_failure_response(const Fault& fault, const MockRequest& request);

/// Sets `first_output_delay` to `latency`, or to a tenth of it for an error, plus the delay of `fault`.
Response apply_latency(Response response, const Fault& fault, Duration latency);

/// The result has no `first_output_delay`; see `apply_latency`.
Response make_generation_response(const MockModelConfig& config, const Fault& fault,
                                  const MockRequest& request);

}  // namespace tsugi::sim
