#include "dialect/messages/messages.hpp"
#include "dialect/stream_writer.hpp"

namespace tsugi::dialect::messages {
namespace {

using json::Escaped;

bool is_redacted(const Block& block) {
  return block.kind == BlockKind::thinking && !block.name.empty();
}

/// `arguments` is used only for a tool call.
void write_block(json::Writer& writer, const Block& block, std::string_view arguments) {
  if (block.kind == BlockKind::native) {
    writer.add_value(json::Raw{block.native});
    return;
  }
  writer.begin_object();
  if (is_redacted(block)) {
    writer.add_member("type", "redacted_thinking").add_member("data", Escaped{block.signature});
  } else if (block.kind == BlockKind::thinking) {
    writer.add_member("type", "thinking").add_member("thinking", Escaped{block.text});
    writer.add_member("signature", Escaped{block.complete ? std::string_view{block.signature} : ""});
  } else if (block.kind == BlockKind::tool_call) {
    writer.add_member("type", "tool_use").add_member("id", Escaped{block.call_id});
    writer.add_member("name", Escaped{block.name}).add_member("input", json::Raw{arguments});
  } else {
    writer.add_member("type", "text").add_member("text", Escaped{block.text});
  }
  writer.end_object();
}

void write_message_usage(json::Writer& writer, const Usage& usage) {
  writer.begin_object("usage")
      .add_member("input_tokens", usage.input)
      .add_member("cache_creation_input_tokens", usage.cache_write + usage.cache_write_1h)
      .add_member("cache_read_input_tokens", usage.cache_read)
      .add_member("output_tokens", usage.output)
      .end_object();
}

void write_stop_fields(json::Writer& writer, const Reply& reply) {
  writer.add_key("stop_reason");
  reply.stop ? writer.add_value(get_stop_reason_name(stop_reason_names, *reply.stop))
             : writer.add_value(nullptr);
  writer.add_key("stop_sequence");
  reply.stop_sequence.empty() ? writer.add_value(nullptr) : writer.add_value(Escaped{reply.stop_sequence});
}

void write_message(json::Writer& writer, const Reply& reply) {
  writer.begin_object().add_member("id", Escaped{reply.id}).add_member("type", "message");
  writer.add_member("role", "assistant").add_member("model", Escaped{reply.model}).begin_array("content");
  for (Block block : reply.blocks) {
    block.complete = true;
    write_block(writer, block, block.kind == BlockKind::tool_call ? decode_arguments(block) : "");
  }
  write_stop_fields(writer.end_array(), reply);
  write_message_usage(writer, reply.usage.value_or(Usage{}));
  writer.end_object();
}

std::string_view get_error_type(int status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 402:
      return "billing_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 413:
      return "request_too_large";
    case 429:
      return "rate_limit_error";
    case 504:
      return "timeout_error";
    case 529:
      return "overloaded_error";
    default:
      return status >= 500 ? "api_error" : "invalid_request_error";
  }
}

void write_error_member(json::Writer& writer, const ApiError& error) {
  writer.begin_object("error").add_member("type", get_error_type(error.status));
  writer.add_member("message", error.message).end_object();
}

class MessagesStreamWriter final : public StreamWriter {
 public:
  using StreamWriter::StreamWriter;

  void fail(const ApiError& error) override {
    json::Writer writer = begin_event("error");
    write_error_member(writer, error);
    end_event(writer);
  }

  void write_keep_alive(bool /*is_open*/) override {
    json::Writer writer = begin_event("ping");
    end_event(writer);
  }

 private:
  void on_begin() override {
    json::Writer writer = begin_event("message_start");
    write_message(writer.add_key("message"), get_sent_reply());
    end_event(writer);
  }

  void on_open(Block& block) override {
    json::Writer writer = begin_event("content_block_start");
    write_block(writer.add_member("index", block.position).add_key("content_block"), block, "{}");
    end_event(writer);
  }

  void on_append(const Block& block, Escaped text) override {
    if (block.kind == BlockKind::thinking) {
      write_delta(block, "thinking_delta", "thinking", text);
    } else if (block.kind == BlockKind::tool_call || block.kind == BlockKind::native) {
      write_delta(block, "input_json_delta", "partial_json", text);
    } else {
      write_delta(block, "text_delta", "text", text);
    }
  }

  void on_close(const Block& block) override {
    if (block.kind == BlockKind::thinking && !is_redacted(block)) {
      write_delta(block, "signature_delta", "signature", {block.signature});
    }
    json::Writer writer = begin_event("content_block_stop");
    end_event(writer.add_member("index", block.position));
  }

  void on_finish() override {
    json::Writer writer = begin_event("message_delta");
    write_stop_fields(writer.begin_object("delta"), get_sent_reply());
    write_message_usage(writer.end_object(), get_sent_reply().usage.value_or(Usage{}));
    end_event(writer);
    write(terminator);
  }

  void write_delta(const Block& block, std::string_view type, std::string_view key, Escaped text) {
    json::Writer writer = begin_event("content_block_delta");
    writer.add_member("index", block.position)
        .begin_object("delta")
        .add_member("type", type)
        .add_member(key, text);
    end_event(writer.end_object());
  }
};

}  // namespace

std::string write_reply(const Reply& reply) {
  std::string body;
  json::Writer writer(body);
  write_message(writer, reply);
  return body;
}

std::unique_ptr<StreamWriter> make_stream_writer(std::string& out) {
  return std::make_unique<MessagesStreamWriter>(out);
}

std::string write_error(const ApiError& error) {
  std::string body;
  json::Writer writer(body);
  write_error_member(writer.begin_object().add_member("type", "error"), error);
  writer.end_object();
  return body;
}

}  // namespace tsugi::dialect::messages
