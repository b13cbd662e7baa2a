#include "gateway/responses/persisting_writer.hpp"

#include <spdlog/spdlog.h>

#include "dialect/framing/sse.hpp"
#include "gateway/job/delivery.hpp"
#include "gateway/responses/response_ownership.hpp"

namespace tsugi::gateway::responses {
namespace {

/// Returns the last `response` object in `events`; empty if there is none.
std::string find_last_response(std::string_view events) {
  std::string response;
  dialect::SseSplitter splitter;
  splitter.feed(events);
  json::Document data;
  while (const auto event = splitter.read_next()) {
    if (data.parse(event->data, {.depth = 1}) && data.get_root()["response"].is_object()) {
      response = data.get_root()["response"].get_raw();
    }
  }
  return response;
}

}  // namespace

bool is_stored(const RequestContext& context) {
  return context.kind == CallKind::generation && context.request.get_codec().dialect == Dialect::responses &&
         (!context.request.get_shallow_root()["store"].is_false() ||
          context.request.get_shallow_root()["background"].is_true());
}

PersistingWriter::PersistingWriter(const RequestContext& context, OriginalRequest original,
                                   net::Exchange& client)
    : BufferedClient{BufferingExchange{client}},
      ResponseWriter(context, buffered_exchange),
      context_(context),
      original_(original),
      repository_(*context.gateway.stores.records, context.caller),
      is_scanning_(context.is_streaming() &&
                   std::ranges::any_of(context.model.get_deployments(), [&](const ModelSpec& deployment) {
                     return deployment.provider->dialect == Dialect::responses &&
                            deployment.provider != find_default_owner(*context.gateway.settings);
                   })) {}

void PersistingWriter::inspect_events(std::string_view events, const ResponseSource& source) {
  if (!is_scanning_) {
    return;
  }
  const std::string response = find_last_response(events);
  response_id_ = json::Document(response, {.depth = 1}).get_root()["id"].get_string();
  if (!response_id_.empty()) {
    is_scanning_ = false;
    owner_ =
        source.provider != nullptr && source.model_name == context_.model.name ? source.provider : owner_;
    // No provider stores a gateway-generated id, so only its copy is recorded, at the end.
    if (response_id_ != dialect::make_reply_id(Dialect::responses, context_.get_serial())) {
      buffered_exchange.enable_buffering();
    }
  }
}

net::Task<> PersistingWriter::flush() {
  if (buffered_exchange.is_buffering()) {
    // If another provider ends up serving the reply, `persist_and_deliver` replaces this record.
    const std::vector<KeyedResponseRecord> records{
        {StoredObjectType::response, response_id_, ResponseRecord{.provider = owner_->name}}};
    co_await write_records(records);
    buffered_exchange.flush();
  }
  co_await ResponseWriter::flush();
}

bool PersistingWriter::matches_provider_copy(UpstreamAttempt& attempt) const {
  const AttemptResult& result = attempt.get_result();
  return (result.target.model->provider == &context_.requested_provider ||
          context_.is_requested_model(*result.target.model)) &&
         !context_.needs_translation(*result.target.model) && result.target.key_index == 0 &&
         !result.hides_model && !has_gateway_id() && attempt.get_receiver().get_merger() == nullptr &&
         !result.reply.stop_corrected;
}

net::Task<> PersistingWriter::persist_and_deliver(UpstreamAttempt& attempt) {
  const AttemptResult& result = attempt.get_result();
  const dialect::ResponseTransform& transform = attempt.get_receiver().get_transform();
  const bool should_persist = result.has_answer() && (!matches_provider_copy(attempt) ||
                                                      result.target.model->provider !=
                                                          find_default_owner(*context_.gateway.settings));
  if (should_persist) {
    buffered_exchange.enable_buffering();
  }
  deliver_result(context_, attempt, *this);
  if (should_persist) {
    const std::string_view sent = buffered_exchange.get_buffer();
    std::string text = context_.is_streaming() ? find_last_response(sent) : std::string(sent);
    json::Document response(text, {.depth = 3});
    if (response.get_root()["output"].empty() && !result.reply.blocks.empty()) {
      // Some servers do not repeat the output in a stream's last event.
      text = context_.request.get_codec().write_reply(apply_transform(result.reply, transform));
      response.parse(text, {.depth = 3});
    }
    // A copy would lack the part of the history, or of the reply, that only the provider has.
    const json::Value request = original_.request;
    const bool stores_copy = !matches_provider_copy(attempt) && !request["conversation"] &&
                             !request["prompt"] && !request["background"].is_true();
    const auto make_record = [&](StoredObjectType type, json::Value value) {
      ResponseRecord record{.provider = transform.is_translation() ? "" : result.target.model->provider->name,
                            .key = result.target.key_index,
                            .copy = stores_copy ? value : json::Value{}};
      if (stores_copy && type == StoredObjectType::response) {
        record.input = request["input"];
        record.previous = request["previous_response_id"];
        record.follows_copy = original_.follows_copy;
      }
      return KeyedResponseRecord{type, value["id"].get_string(), std::move(record)};
    };
    std::vector<KeyedResponseRecord> records{make_record(StoredObjectType::response, response.get_root())};
    for (const json::Value item : response.get_root()["output"]) {
      records.push_back(make_record(StoredObjectType::item, item));
    }
    std::erase_if(records, [](const KeyedResponseRecord& keyed) { return keyed.id.empty(); });
    co_await write_records(records);
  }
  buffered_exchange.flush();
}

/// The reply is complete and billed, so it is delivered even if the write fails.
net::Task<> PersistingWriter::write_records(const std::vector<KeyedResponseRecord>& records) {
  if (!co_await repository_.write(records)) {
    spdlog::warn("{}: the response's record could not be stored, so later requests cannot refer to it",
                 to_string(context_.id));
  }
}

}  // namespace tsugi::gateway::responses
