#include "sim/demo_cases.hpp"

#include <array>

#include <fmt/format.h>

#include "dialect/request.hpp"
#include "json/writer.hpp"
#include "sim/response.hpp"

namespace tsugi::sim {
namespace {

constexpr auto all_demo_cases = std::to_array<DemoCase>({
    {.title = "Transient overload: back off and retry",
     .model = "busy",
     .mock_script = R"(faults = ["overloaded*2"])",
     .failure = FailureClass::overloaded,
     .repair = Repair::wait,
     .attempts = 3},
    {.title = "Rate limited: retry after the Retry-After delay",
     .dialect = Dialect::chat,
     .model = "limited",
     .mock_script = R"(faults = ["rate_limited:600ms"])",
     .failure = FailureClass::rate_limited,
     .repair = Repair::wait},
    {.title = "Persistent server error: switch to a configured fallback",
     .dialect = Dialect::chat,
     .model = "down",
     .mock_script = R"(faults = ["server_error*forever"])",
     .settings = R"(fallbacks = ["backup"])",
     .failure = FailureClass::server_error,
     .repair = Repair::switch_model,
     .attempts = 4,
     .served_by = "backup"},
    {.title = "Quota exhausted: switch to another provider, and translate the request",
     .dialect = Dialect::responses,
     .model = "unpaid",
     .mock_script = R"(faults = ["quota_exhausted*forever"])",
     .settings = R"(fallbacks = ["rival"])",
     .streamed = true,
     .failure = FailureClass::quota_exhausted,
     .repair = Repair::switch_model,
     .served_by = "rival"},
    {.title = "A pool's first deployment fails: switch to the next, with no backoff",
     .dialect = Dialect::chat,
     .model = "pooled",
     .mock_script = R"(faults = ["overloaded*forever"])",
     .deployments = R"([{ provider = "chat" }, { provider = "messages", id = "standby", priority = 2 }])",
     .failure = FailureClass::overloaded,
     .repair = Repair::switch_model},
    {.title = "Context window exceeded: summarize the oldest messages",
     .model = "narrow",
     .mock_script = "window = 8_000",
     .settings = R"(summarizer = "summarizer")",
     .messages = 35,
     .failure = FailureClass::context_too_long,
     .repair = Repair::compact},
    {.title = "Output limit above the model's maximum: lower the limit",
     .model = "capped",
     .mock_script = "max_output = 8_192",
     .max_tokens = Tokens{32'000},
     .failure = FailureClass::output_budget_too_large,
     .repair = Repair::lower_budget},
    {.title = "Truncated reply: raise the output limit",
     .dialect = Dialect::chat,
     .model = "wordy",
     .mock_script = "answer_tokens = 1_500",
     .failure = FailureClass::output_truncated,
     .repair = Repair::raise_budget},
    {.title = "Stream fails before its first output: retry transparently",
     .model = "flaky",
     .mock_script = R"(faults = ["error_event"])",
     .streamed = true,
     .failure = FailureClass::overloaded,
     .repair = Repair::wait},
    {.title = "Stream hangs before its first output: hedge it with a second call",
     .model = "hung",
     .mock_script = R"(faults = ["ok*20", "hang"])",
     .warm_up_calls = 20,
     .streamed = true,
     .timeout = std::chrono::milliseconds{500},
     .failure = FailureClass::stream_broken,
     .repair = Repair::hedge},
    {.title = "Stream interrupted: resume it with a continuation prompt",
     .dialect = Dialect::chat,
     .model = "severed",
     .mock_script = "answer_tokens = 60\nfaults = ['cut@40']",
     .streamed = true,
     .mid_stream = true,
     .failure = FailureClass::stream_broken,
     .repair = Repair::resume},
    {.title = "Stream stalls: resume it with a prefill",
     .model = "stalled",
     .mock_script = R"(faults = ["stall@10"])",
     .settings = "prefill = true\nidle_timeout = '400ms'",
     .streamed = true,
     .mid_stream = true,
     .timeout = std::chrono::milliseconds{500},
     .failure = FailureClass::stream_broken,
     .repair = Repair::resume},
    {.title = "Stream reaches the output limit: continue it in the same stream",
     .dialect = Dialect::responses,
     .model = "lengthy",
     .mock_script = "answer_tokens = 1_200",
     .streamed = true,
     .mid_stream = true,
     .failure = FailureClass::output_truncated,
     .repair = Repair::continue_output},
    {.title = "Tool call interrupted: regenerate it, and deliver it once",
     .model = "caller",
     .mock_script = "preamble_tokens = 20\nfaults = ['cut@24']",
     .streamed = true,
     .offers_tool = true,
     .mid_stream = true,
     .failure = FailureClass::stream_broken,
     .repair = Repair::resume},
    {.title = "Invalid request: return the error without a retry",
     .dialect = Dialect::chat,
     .model = "strict",
     .mock_script = R"(faults = ["invalid_request*forever"])",
     .settings = R"(fallbacks = ["backup"])",
     .failure = FailureClass::invalid_request,
     .attempts = 1},
});

constexpr std::string_view common_demo_settings = R"(
[server]
listen = "127.0.0.1:0"
threads = 1

[store]
path = "tsugi.db"

[recovery]
backoff = "100ms"

[recovery.hedging]
min_delay = "300ms"

[providers.chat]
dialect = "chat"
base_url = "http://127.0.0.1:{0}/v1"
keyless = true

[providers.messages]
dialect = "messages"
base_url = "http://127.0.0.1:{0}"
keyless = true

[providers.responses]
dialect = "responses"
base_url = "http://127.0.0.1:{0}/v1"
keyless = true

[models.rival]
provider = "messages"

[models.backup]
provider = "chat"

[models.summarizer]
provider = "messages"
)";

constexpr Tokens message_length{300};

}  // namespace

std::span<const DemoCase> get_demo_cases() {
  return all_demo_cases;
}

Script make_demo_script() {
  std::string text;
  for (const DemoCase& demo : all_demo_cases) {
    text += fmt::format("[models.{}]\n{}\n", demo.model, demo.mock_script);
  }
  return parse_script(text, "demo");
}

std::string make_demo_settings(std::uint16_t mock_port) {
  std::string text = fmt::format(common_demo_settings, mock_port);
  for (const DemoCase& demo : all_demo_cases) {
    const std::string upstream = demo.deployments.empty()
                                     ? fmt::format("provider = \"{}\"", name(demo.dialect))
                                     : fmt::format("deployments = {}", demo.deployments);
    text += fmt::format("[models.{}]\n{}\n{}\n", demo.model, upstream, demo.settings);
  }
  return text;
}

LocalRequest make_demo_request(const DemoCase& demo) {
  const dialect::DialectCodec& codec = dialect::get_codec(demo.dialect);
  LocalRequest request{.path = get_generation_path(demo.dialect)};
  request.headers.add("content-type", "application/json");
  json::Writer writer(request.body);
  writer.begin_object()
      .add_member("model", demo.model)
      .add_member(codec.max_tokens_keys.front(), demo.max_tokens);
  if (demo.offers_tool) {
    writer.add_member("tools", json::Raw{R"([{"name":"take_note","input_schema":{"type":"object"}}])"});
  }
  if (demo.streamed && demo.dialect == Dialect::chat) {
    writer.add_member("stream_options", json::Raw{R"({"include_usage":true})"});
  }
  writer.add_member("stream", demo.streamed).begin_array(codec.history_key);
  for (int index = 0; index < demo.messages; ++index) {
    const auto role = index % 2 == 0 ? dialect::Role::user : dialect::Role::assistant;
    writer.add_value(json::Raw{dialect::make_text_message(role, make_synthetic_text(message_length))});
  }
  writer.end_array().end_object();
  return request;
}

}  // namespace tsugi::sim
