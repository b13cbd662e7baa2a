#include "dialect/reply_reader.hpp"

#include "core/text.hpp"

namespace tsugi::dialect {
namespace {

bool has_error(json::Value body) {
  for (const json::Value member : body) {
    if (member.has_key("error")) {
      // Some servers include an empty `error` in every response.
      const bool is_empty =
          member.empty() || (member["code"].get_integer() == 0 && member["message"].get_escaped().empty());
      if (!member.get_escaped().empty() || !is_empty) {
        return true;
      }
    } else if (member.has_key("type") || member.has_key("object")) {
      if (member == "error" || member == "response.error") {
        return true;
      }
    } else if ((member.has_key("x_groq") && member["error"]) ||
               (member.has_key("base_resp") && member["status_code"].get_integer().value_or(0) != 0) ||
               (member.has_key("code") && body["message"].is_string() && !body["choices"] && !body["type"])) {
      return true;
    }
  }
  return false;
}

}  // namespace

bool is_event_stream(std::string_view body) {
  const std::string_view start = trim_start(strip_bom(body));
  return start.starts_with("data:") || start.starts_with("event:") || start.starts_with(':') ||
         start.starts_with("error:") || start.starts_with("id:") || start.starts_with("retry:");
}

Reply parse_reply(const DialectCodec& codec, std::string_view body, const json::ParseOptions& options) {
  // Reuses a thread-local index for bodies up to `max_reused_size`.
  constexpr std::size_t max_reused_size = std::size_t{256} << 10;
  thread_local json::Document reused_document;
  json::Document local_document;
  json::Document& document = body.size() <= max_reused_size ? reused_document : local_document;
  Reply reply;
  if (!document.parse(body, options)) {
    return reply;
  }
  const json::Value root = document.get_root();
  codec.read_reply(root, reply);
  if (reply.has_too_many_blocks()) {
    return {.usage = reply.usage, .billing = std::move(reply.billing)};
  }
  // A body with no reply fields is an error in an unknown format.
  const bool is_unrecognized = !reply.stop && reply.id.empty() && !root.empty() && !root["choices"];
  if (is_unrecognized || has_error(root.is_array() ? root.at(0) : root)) {
    reply.error = body;
  }
  reply.ended = true;
  return reply;
}

std::size_t StreamReader::get_buffered_size() const {
  std::size_t size = splitter_.get_pending_bytes().size() + reply_.get_output_size();
  for (const Block& block : reply_.blocks) {
    size += sizeof block + block.signature.size() + block.native.size();
  }
  return size;
}

void StreamReader::feed_end() {
  if (!trim(splitter_.get_pending_bytes()).empty()) {
    splitter_.feed("\n\n");
  }
}

std::optional<StreamReader::Event> StreamReader::read_next() {
  if (is_finished()) {
    return std::nullopt;
  }
  data_ = {};
  const auto event = splitter_.read_next();
  if (!event && splitter_.get_pending_bytes().size() <= max_event_size) {
    return std::nullopt;
  }
  const EventKind kind = event ? parse_event(*event) : EventKind::malformed;
  failed_ = kind == EventKind::error || kind == EventKind::malformed;
  if (kind == EventKind::error) {
    reply_.error = event->data.empty() ? event->name : event->data;
  }
  return event ? Event{.kind = kind, .raw = event->raw, .name = event->name, .data = data_}
               : Event{.kind = kind};
}

EventKind StreamReader::parse_event(const SseEvent& event) {
  if (event.data == "[DONE]") {
    reply_.ended = true;
    return EventKind::structure;
  }
  if (event.name == "ping" || (event.data.empty() && event.name != "error")) {
    return EventKind::keep_alive;
  }
  document_.parse(event.data);
  data_ = document_.get_root();
  if (event.name == "error" || has_error(data_.is_array() ? data_.at(0) : data_)) {
    return EventKind::error;
  }
  const EventKind kind =
      data_.is_object() ? codec_->read_event(data_, reply_, block_index_) : EventKind::malformed;
  if (reply_.has_too_many_blocks()) {
    reply_.stop.reset();
    reply_.ended = false;
    return EventKind::malformed;
  }
  return kind;
}

Reply read_stream(const DialectCodec& codec, std::string_view body) {
  StreamReader reader(codec);
  reader.feed(body);
  while (reader.read_next()) {
  }
  if (!reader.is_finished()) {
    reader.feed_end();
    reader.read_next();
  }
  return std::move(reader.get_reply());
}

}  // namespace tsugi::dialect
