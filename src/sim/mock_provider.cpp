#include "sim/mock_provider.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>

#include <fmt/format.h>

#include "core/attempt_record.hpp"
#include "dialect/request.hpp"
#include "json/writer.hpp"
#include "net/async_event.hpp"
#include "sim/embeddings.hpp"

namespace tsugi::sim {
namespace {

struct Route {
  std::string_view path;
  Dialect dialect;
  CallKind kind;
};

constexpr auto routes = std::to_array<Route>({
    {"/v1/chat/completions", Dialect::chat, CallKind::generation},
    {"/v1/responses", Dialect::responses, CallKind::generation},
    {"/v1/messages", Dialect::messages, CallKind::generation},
    {"/v1/messages/count_tokens", Dialect::messages, CallKind::token_count},
    {"/v1/embeddings", Dialect::chat, CallKind::embedding},
});

const Route* find_route(std::string_view path) {
  const auto* const route = std::ranges::find(routes, path, &Route::path);
  return route == routes.end() ? nullptr : route;
}

std::string get_message_text(const dialect::Message& message) {
  std::string text;
  for (const dialect::Part& part : message.parts) {
    if (part.kind == dialect::PartKind::text) {
      text += json::unescape(part.text);
    }
  }
  return text;
}

/// Detects a prefill, or a partial reply followed by a continuation prompt.
void read_continuation(const std::vector<dialect::Message>& messages, MockRequest& mock_request) {
  constexpr std::string_view opening_tag = "<last_words>";
  std::string last = get_message_text(messages.back());
  if (messages.back().role == dialect::Role::assistant) {
    mock_request.reply_prefix = std::move(last);
    return;
  }
  const std::size_t start = last.find(opening_tag);
  const std::size_t end = last.rfind("</last_words>");
  if (messages.size() > 1 && start < end && end != std::string::npos) {
    mock_request.reply_prefix = get_message_text(messages[messages.size() - 2]);
    mock_request.overlap = last.substr(0, end).substr(start + opening_tag.size());
  }
}

/// Returns the first tool's name; empty if `tool_choice` is none or the last message has a tool result.
std::string select_tool(const dialect::Request& request) {
  const dialect::Conversation& conversation = request.get_conversation();
  const json::Value choice = request.get_full_root()["tool_choice"];
  if (choice == "none" || choice["type"] == "none" ||
      conversation.messages.back().has_part(dialect::PartKind::tool_result)) {
    return {};
  }
  const json::Value tool = conversation.tool_source.at(0);
  return (tool["function"] ? tool["function"] : tool)["name"].get_string();
}

Tokens count_tokens(const std::vector<dialect::Part>& parts) {
  constexpr Tokens per_image{1'600};
  Tokens count;
  for (const dialect::Part& part : parts) {
    count += count_text_tokens(part.text.bytes) + count_text_tokens(part.name.bytes) +
             count_text_tokens(part.arguments.get_raw()) + count_tokens(part.content) +
             (part.kind == dialect::PartKind::image ? per_image : Tokens{});
  }
  return count;
}

Tokens count_tokens(const dialect::Conversation& conversation) {
  constexpr Tokens per_message{4};
  Tokens count = count_tokens(conversation.system) + count_text_tokens(conversation.tool_source.get_raw());
  for (const dialect::Message& message : conversation.messages) {
    count += per_message + count_tokens(message.parts);
  }
  return count;
}

/// Throws `std::invalid_argument` for a request that a vendor would reject.
MockRequest parse_mock_request(const dialect::Request& request, const Route& route) {
  if (const auto& error = request.get_validation_error()) {
    throw std::invalid_argument(*error);
  }
  if (!request.get_full_root()) {
    throw std::invalid_argument("The request body is not valid JSON.");
  }
  MockRequest mock_request{.dialect = route.dialect, .model = request.get_model()};
  if (route.kind == CallKind::embedding) {
    mock_request.input = count_text_tokens(request.get_shallow_root()["input"].get_raw());
    return mock_request;
  }
  if (request.get_conversation().messages.empty()) {
    throw std::invalid_argument(
        fmt::format("{}: at least one message is required", request.get_codec().history_key));
  }
  mock_request.input = count_tokens(request.get_conversation());
  if (route.kind == CallKind::generation) {
    mock_request.max_tokens = request.get_max_tokens();
    if (!mock_request.max_tokens && route.dialect == Dialect::messages) {
      throw std::invalid_argument("max_tokens: Field required");
    }
    mock_request.streamed = request.is_streaming();
    mock_request.streams_usage = route.dialect != Dialect::chat ||
                                 request.get_shallow_root()["stream_options"]["include_usage"].is_true();
    mock_request.tool = select_tool(request);
    read_continuation(request.get_conversation().messages, mock_request);
  }
  return mock_request;
}

/// Throws `std::invalid_argument` unless `x-mock-fault` is absent or names a single fault.
std::optional<Fault> parse_fault_header(Headers headers) {
  const std::string_view text = find_header(headers, "x-mock-fault");
  if (text.empty()) {
    return std::nullopt;
  }
  const Fault fault = parse_fault(text);
  if (fault.call_count != 1) {
    throw std::invalid_argument(
        "x-mock-fault takes no count: it applies to each request that has the header");
  }
  return fault;
}

Response make_auxiliary_response(const dialect::Request& request, CallKind kind, const Fault& fault,
                                 const MockRequest& mock_request) {
  if (auto failure = make_failure_response(fault, mock_request)) {
    return std::move(*failure);
  }
  if (kind == CallKind::embedding) {
    return make_embeddings_response(request, mock_request.input);
  }
  return {.chunks = {fmt::format(R"({{"input_tokens":{}}})", mock_request.input.count())}};
}

net::HeaderBlock make_response_headers(const Response& response) {
  net::HeaderBlock headers;
  headers.add("content-type", response.streamed ? "text/event-stream" : "application/json");
  for (const auto& [name, value] : response.headers) {
    headers.add(name, value);
  }
  return headers;
}

net::Task<> sleep_while_connected(net::Exchange& exchange, Duration delay) {
  if (delay > Duration{}) {
    co_await net::sleep_until(net::Clock::now() + delay, exchange.get_disconnect_token());
  }
}

net::Task<> send_chunks(net::Exchange& exchange, const Response& response) {
  exchange.begin_stream(response.status, make_response_headers(response));
  for (const std::string& chunk : response.chunks) {
    const bool is_first = &chunk == response.chunks.data();
    if (!is_first) {
      co_await sleep_while_connected(exchange, response.chunk_interval);
    }
    exchange.send(chunk);
    if (exchange.is_above_high_watermark()) {
      co_await exchange.wait_until_drained();
    }
    if (is_first && response.streamed) {
      co_await sleep_while_connected(exchange, response.first_output_delay);
    }
  }
}

}  // namespace

net::Task<> MockProvider::serve(net::Exchange& exchange) {
  const Response response = handle(exchange.get_request());
  if (!response.streamed) {
    co_await sleep_while_connected(exchange, response.first_output_delay);
  }
  if (!response.streamed && response.termination == Response::Termination::clean) {
    exchange.respond(response.status, make_response_headers(response), response.join_chunks());
    co_return;
  }
  if (response.status != 0) {
    co_await send_chunks(exchange, response);
  }
  if (response.termination == Response::Termination::clean) {
    exchange.end_stream();
    co_return;
  }
  co_await exchange.wait_until_drained();
  if (response.termination == Response::Termination::stall) {
    co_await net::sleep_until(net::no_deadline, exchange.get_disconnect_token());
  }
  exchange.abort();
}

std::string MockProvider::format_error_body(const net::LocalError& error) {
  const Route* route = find_route(error.path);
  const dialect::DialectCodec& codec = dialect::get_codec(route != nullptr ? route->dialect : Dialect::chat);
  return codec.write_error({error.status, "invalid_request", error.message});
}

Response MockProvider::handle(const net::Request& request) {
  if (request.method == "GET" && request.path == "/mock/stats") {
    return make_stats_response();
  }
  const Route* route = find_route(request.path);
  if (route == nullptr || request.method != "POST") {
    return make_error_response(
        Dialect::chat,
        {404, "unknown_url", fmt::format("Unknown request URL: {} {}", request.method, request.path)});
  }
  using enum dialect::Request::ValidationMode;
  const dialect::Request parsed(dialect::get_codec(route->dialect), request.body, true,
                                route->kind == CallKind::embedding ? model_only : with_history);
  try {
    MockRequest mock_request = parse_mock_request(parsed, *route);
    const Fault fault = register_call(mock_request, parse_fault_header(request.headers));
    Response response =
        route->kind == CallKind::generation
            ? make_generation_response(script_.get_model_config(mock_request.model), fault, mock_request)
            : make_auxiliary_response(parsed, route->kind, fault, mock_request);
    const std::scoped_lock lock(mutex_);
    stats_.billed += response.billed;
    return apply_latency(std::move(response), fault, script_.next_latency(mock_request.model));
  } catch (const std::invalid_argument& error) {
    return make_error_response(route->dialect, {400, "invalid_request", error.what()});
  }
}

Fault MockProvider::register_call(MockRequest& mock_request, const std::optional<Fault>& forced_fault) {
  const std::scoped_lock lock(mutex_);
  const Fault fault = forced_fault ? *forced_fault : script_.next_fault(mock_request.model);
  mock_request.serial = ++stats_.calls;
  ++stats_.calls_by_model[mock_request.model];
  stats_.faults += fault.kind == FaultKind::ok ? 0 : 1;
  stats_.submitted += mock_request.input;
  return fault;
}

Response MockProvider::make_stats_response() {
  const std::scoped_lock lock(mutex_);
  std::string body;
  json::Writer writer(body);
  writer.begin_object()
      .add_member("calls", stats_.calls)
      .add_member("faults", stats_.faults)
      .add_member("submitted_tokens", stats_.submitted)
      .add_member("input_tokens", stats_.billed.input)
      .add_member("output_tokens", stats_.billed.output)
      .begin_object("calls_by_model");
  for (const auto& [model, call_count] : stats_.calls_by_model) {
    writer.add_member(model, call_count);
  }
  writer.end_object().end_object();
  return {.chunks = {std::move(body)}};
}

}  // namespace tsugi::sim
