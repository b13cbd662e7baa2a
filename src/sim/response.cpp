#include "sim/response.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/text.hpp"
#include "dialect/codec.hpp"
#include "dialect/stream_writer.hpp"
#include "sim/vendor_errors.hpp"

namespace tsugi::sim {
namespace {

using dialect::Reply;

/// Lowers a limit for one call, so that the token counts in the error are consistent with `request`.
MockModelConfig apply_size_fault(MockModelConfig config, FaultKind kind, MockRequest& request) {
  if (kind == FaultKind::context_too_long) {
    config.context_window = std::min(config.context_window, request.input * 3 / 4);
  } else if (kind == FaultKind::output_budget_too_large) {
    request.max_tokens = request.max_tokens.value_or(config.max_output);
    config.max_output = std::min(config.max_output, *request.max_tokens / 2);
  }
  return config;
}

Response::Termination get_termination(FaultKind kind) {
  if (kind == FaultKind::stream_broken || kind == FaultKind::reset) {
    return Response::Termination::reset;
  }
  return kind == FaultKind::stall || kind == FaultKind::hang ? Response::Termination::stall
                                                             : Response::Termination::clean;
}

Response make_non_streaming_response(const Reply& reply, const Fault& fault, const MockRequest& request) {
  std::string body = dialect::get_codec(request.dialect).write_reply(reply);
  if (fault.after_events) {
    body.resize(body.size() / 2);
  }
  return {.chunks = {std::move(body)}, .termination = get_termination(fault.kind), .billed = *reply.usage};
}

/// Returns the last event of an interrupted stream.
std::string_view get_faulty_last_event(FaultKind kind, Dialect dialect) {
  if (kind == FaultKind::early_done) {
    return dialect == Dialect::messages ? "event: message_stop\ndata: {\"type\":\"message_stop\"}\n\n"
                                        : "data: [DONE]\n\n";
  }
  return kind == FaultKind::malformed_event ? "data: {\"type\":\"cont\n\n" : "";
}

void drop_last_event(std::string& events) {
  constexpr std::string_view separator = "\n\n";
  events.resize(events.rfind(separator, events.size() - separator.size() - 1) + separator.size());
}

Response make_streaming_response(const Reply& reply, const Fault& fault, const MockRequest& request,
                                 Duration chunk_interval) {
  Response response{.streamed = true,
                    .chunk_interval = chunk_interval,
                    .termination = get_termination(fault.kind),
                    .billed = *reply.usage};
  std::string out;
  const auto flush = [&] { response.chunks.push_back(std::exchange(out, {})); };
  const auto writer = dialect::get_codec(request.dialect).make_stream_writer(out);
  if (!request.streams_usage) {
    writer->omit_usage();
  }
  writer->begin({.id = reply.id,
                 .model = reply.model,
                 .created = reply.created,
                 .usage = Usage{.input = request.input}});
  flush();

  std::int64_t events = 0;
  for (const dialect::Block& block : reply.blocks) {
    const std::string text = json::unescape({block.text});
    for (std::size_t offset = 0; offset < text.size() && events != fault.after_events; ++events) {
      if (offset == 0) {
        writer->open_block(block);
      }
      const std::string_view token = get_utf8_prefix(std::string_view{text}.substr(offset), bytes_per_token);
      writer->append({json::escape(token)});
      offset += std::max(token.size(), std::size_t{1});
      flush();
    }
  }

  if (!fault.after_events) {
    writer->finish(reply);
  } else {
    response.billed.output = Tokens{events};
    // The Chat writer emits a tool call only on `close`, and adds no end marker.
    if (request.dialect == Dialect::chat) {
      writer->close_block();
    }
  }
  if (fault.kind == FaultKind::error_event) {
    writer->fail(*make_scripted_error(FaultKind::overloaded, request));
  }
  // In Responses, the last event contains the stop reason.
  if (fault.kind == FaultKind::no_done && request.dialect != Dialect::responses) {
    drop_last_event(out);
  }
  out += get_faulty_last_event(fault.kind, request.dialect);
  flush();
  std::erase(response.chunks, "");
  return response;
}

}  // namespace

std::string Response::join_chunks() const {
  return fmt::format("{}", fmt::join(chunks, ""));
}

Response make_error_response(Dialect dialect, const dialect::ApiError& error) {
  return {.status = error.status, .chunks = {dialect::get_codec(dialect).write_error(error)}};
}

std::optional<Response> make_failure_response(const Fault& fault, const MockRequest& request) {
  using enum FaultKind;
  if (fault.kind == reset || fault.kind == hang) {
    return Response{.status = 0, .termination = get_termination(fault.kind)};
  }
  if (fault.kind == empty) {
    return Response{};
  }
  if (fault.kind == garbage) {
    return Response{.chunks = {"<html><body>It works!</body></html>"}};
  }
  // A non-streaming reply has no events, so `error_event` becomes an HTTP error.
  const auto error =
      make_scripted_error(fault.kind == error_event && !request.streamed ? overloaded : fault.kind, request);
  if (!error) {
    return std::nullopt;
  }
  Response response = make_error_response(request.dialect, *error);
  if (const auto retry_after = fault.retry_after) {
    response.headers = {
        {"retry-after", std::to_string(std::chrono::ceil<std::chrono::seconds>(*retry_after).count())},
        {"retry-after-ms", std::to_string(retry_after->count())}};
  }
  return response;
}

Response apply_latency(Response response, const Fault& fault, Duration latency) {
  constexpr int error_latency_divisor = 10;
  const bool is_error =
      response.status != 200 || (fault.kind == FaultKind::error_event && fault.after_events == 0);
  response.first_output_delay = (is_error ? latency / error_latency_divisor : latency) + fault.delay;
  return response;
}

Response make_generation_response(const MockModelConfig& config, const Fault& fault,
                                  const MockRequest& request) {
  if (auto failure = make_failure_response(fault, request)) {
    return std::move(*failure);
  }
  MockRequest effective_request = request;
  const MockModelConfig limits = apply_size_fault(config, fault.kind, effective_request);
  if (const auto error = check_token_limits(limits, effective_request)) {
    return make_error_response(request.dialect, *error);
  }
  const Reply reply = generate_reply(config, fault.kind, request);
  return request.streamed ? make_streaming_response(reply, fault, request, config.chunk_interval)
                          : make_non_streaming_response(reply, fault, request);
}

}  // namespace tsugi::sim
