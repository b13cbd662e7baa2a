#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/failure.hpp"
#include "core/model.hpp"
#include "sim/local_client.hpp"
#include "sim/script.hpp"

namespace tsugi::sim {

/// A demonstrated failure and its expected recovery.
struct DemoCase {
  std::string_view title;
  Dialect dialect = Dialect::messages;
  std::string_view model;
  /// The model's TOML lines in the mock script and in the gateway settings.
  std::string_view mock_script;
  std::string_view settings;
  /// A TOML array that replaces `provider` in the settings; empty if the model is not a pool.
  std::string_view deployments;
  /// Calls made before the demonstrated one, which give the gateway a latency history.
  int warm_up_calls = 0;

  Tokens max_tokens{1'024};
  int messages = 1;
  bool streamed = false;
  bool offers_tool = false;
  /// The failure occurs after the client has received the headers and some text.
  bool mid_stream = false;
  /// Response timeout of the direct call.
  Duration timeout = std::chrono::seconds{30};

  /// Expected failure class of the direct call.
  FailureClass failure;
  /// Expected repair; `nullopt` if the gateway returns `failure` to the client.
  std::optional<Repair> repair;
  int attempts = 2;
  /// Empty means the requested model.
  std::string_view served_by;
};

std::span<const DemoCase> get_demo_cases();

Script make_demo_script();
/// Returns a gateway settings file that targets the mock on `mock_port`.
std::string make_demo_settings(std::uint16_t mock_port);
LocalRequest make_demo_request(const DemoCase& demo);

}  // namespace tsugi::sim
