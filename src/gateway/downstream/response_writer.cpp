#include "gateway/downstream/response_writer.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "dialect/response_transform.hpp"
#include "gateway/context/header_rules.hpp"
#include "gateway/downstream/local_responses.hpp"

namespace tsugi::gateway {
namespace {

constexpr std::string_view stream_content_type = "text/event-stream";
constexpr std::string_view spend_cap_header = "x-tsugi-max-output-tokens";

bool requires_stream_events(const RequestContext& context) {
  const auto predicate = context.request.get_codec().requires_stream_events;
  return predicate != nullptr && predicate(context.caller.headers);
}

}  // namespace

ResponseWriter::ResponseWriter(const RequestContext& context, net::Exchange& exchange)
    : context_(context), exchange_(exchange) {
  if (context.is_streaming()) {
    stream_.emplace(
        context.request.get_codec(),
        recovery::ClientStream::StreamOptions{
            .include_usage = context.request.get_shallow_root()["stream_options"]["include_usage"].is_true(),
            .buffered = context.caller.buffered.value_or(context.model.buffered)});
    schedule_keep_alive();
  }
}

/// For a client that ignores SSE comments: keep-alive events need a preceding start event.
void ResponseWriter::open_idle_stream() {
  constexpr int max_idle_intervals = 4;
  const dialect::DialectCodec& codec = context_.request.get_codec();
  if (!stream_->is_committed() && !stream_->is_writer_active() &&
      context_.get_elapsed() >= context_.gateway.settings->server.keep_alive * max_idle_intervals &&
      requires_stream_events(context_)) {
    has_gateway_id_ = true;
    stream_->get_writer().begin(
        {.id = dialect::make_reply_id(codec.dialect, context_.get_serial()),
         .model = std::string(context_.request.get_shallow_root()["model"].get_escaped().bytes)});
  }
}

void ResponseWriter::schedule_keep_alive() {
  keep_alive_timer_.set(net::Clock::now() + context_.gateway.settings->server.keep_alive, [this] {
    open_idle_stream();
    stream_->write_keep_alive();
    send_pending({});
  });
}

net::HeaderBlock ResponseWriter::make_headers(const ResponseSource& source,
                                              std::string_view content_type) const {
  net::HeaderBlock block;
  block.add("content-type", content_type);
  block.add("x-tsugi-request-id", to_string(context_.id));
  block.add("x-tsugi-attempts", attempt_count_);
  if (!repairs_.empty()) {
    block.add("x-tsugi-repairs", to_string(repairs_));
  }
  if (!sizes_.empty()) {
    block.add("x-tsugi-compacted", sizes_);
  }
  if (spend_capped_tokens_) {
    block.add(spend_cap_header, spend_capped_tokens_->count());
  }
  if (content_type == stream_content_type) {
    // Disables buffering in a reverse proxy.
    block.add("x-accel-buffering", "no");
  }
  if (!source.model_name.empty()) {
    block.add("x-tsugi-model", percent_encode(source.model_name));
  }
  if (source.provider != nullptr) {
    add_provider_headers(source.provider_headers, *source.provider, block);
  }
  return block;
}

void ResponseWriter::record_compacted_sizes(std::optional<CompactedSizes> sizes) {
  if (!sizes) {
    sizes_.clear();
    return;
  }
  record_repair(Repair::compact);
  const std::string text = fmt::format("before={}; after={}", sizes->before.count(), sizes->after.count());
  if (std::exchange(sizes_, text) != text && headers_sent_) {
    stream_->get_output() += ": x-tsugi-compacted: " + text + "\n\n";
  }
}

void ResponseWriter::record_spend_cap(Tokens max_tokens) {
  record_repair(Repair::lower_budget);
  spend_capped_tokens_ = max_tokens;
  if (headers_sent_) {
    stream_->get_output() += fmt::format(": {}: {}\n\n", spend_cap_header, max_tokens.count());
  }
}

void ResponseWriter::write(const ResponseSource& source) {
  if (!stream_->get_output().empty()) {
    send_pending(source);
  }
}

void ResponseWriter::send_pending(const ResponseSource& source) {
  inspect_events(stream_->get_output(), source);
  if (std::exchange(headers_sent_, true)) {
    exchange_.send(stream_->get_output());
  } else {
    exchange_.begin_stream(200, make_headers(source, stream_content_type), stream_->get_output());
  }
  stream_->get_output().clear();
  schedule_keep_alive();
}

bool ResponseWriter::needs_error_event(FailureClass kind) const {
  return stream_ && (headers_sent_ || stream_->is_committed() ||
                     (kind == FailureClass::context_too_long && requires_stream_events(context_)));
}

void ResponseWriter::end_stream(const ResponseSource& source) {
  keep_alive_timer_.cancel();
  if (headers_sent_) {
    exchange_.end_stream(stream_->get_output());
  } else {
    exchange_.respond(200, make_headers(source, stream_content_type), stream_->get_output());
  }
}

void ResponseWriter::respond(int status, const ResponseSource& source, std::string_view body) {
  exchange_.respond(status, make_headers(source, json_content_type), body);
}

void ResponseWriter::respond_error(const dialect::ApiError& error, const ResponseSource& source,
                                   std::string_view body, Duration retry_delay) {
  keep_alive_timer_.cancel();
  net::HeaderBlock headers = make_headers(source, json_content_type);
  add_retry_headers(error, retry_delay, headers);
  exchange_.respond(error.status, headers, body);
}

}  // namespace tsugi::gateway
