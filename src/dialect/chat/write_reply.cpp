#include "dialect/chat/chat.hpp"
#include "dialect/openai_usage.hpp"
#include "dialect/stream_writer.hpp"

namespace tsugi::dialect::chat {
namespace {

using json::Escaped;

std::string_view get_text_key(BlockKind kind) {
  if (kind == BlockKind::thinking) {
    return "reasoning_content";
  }
  return kind == BlockKind::refusal ? "refusal" : "content";
}

std::string_view get_finish_reason(const Reply& reply) {
  const StopReason reason = reply.stop.value_or(StopReason::complete);
  const bool is_incomplete = reason == StopReason::context_window_exceeded || reason == StopReason::paused;
  return get_stop_reason_name(stop_reason_names, is_incomplete ? StopReason::max_tokens : reason);
}

void write_metadata(json::Writer& writer, const Reply& reply, std::string_view object) {
  writer.add_member("id", Escaped{reply.id})
      .add_member("object", object)
      .add_member("created", reply.created)
      .add_member("model", Escaped{reply.model});
}

/// Writes the members of `call` into an open object.
void write_call(json::Writer& writer, const Block& call) {
  const std::string_view type = call.freeform ? "custom" : "function";
  writer.add_member("id", Escaped{call.call_id}).add_member("type", type);
  writer.begin_object(type).add_member("name", Escaped{call.name});
  writer.add_member(call.freeform ? "input" : "arguments",
                    Escaped{call.text.empty() ? "{}" : std::string_view{call.text}});
  writer.end_object();
  if (!call.signature.empty()) {
    writer.add_member("extra_content", json::Raw{make_extra_content({call.signature})});
  }
}

void write_error_member(json::Writer& writer, const ApiError& error) {
  writer.begin_object("error")
      .add_member("message", error.message)
      .add_member("type", get_error_type(error.status))
      .add_member("param", nullptr)
      .add_member("code", error.code)
      .end_object();
}

class ChatStreamWriter final : public StreamWriter {
 public:
  using StreamWriter::StreamWriter;

  void fail(const ApiError& error) override {
    json::Writer writer = begin_event();
    write_error_member(writer, error);
    end_event(writer);
  }

 private:
  void on_begin() override {
    json::Writer writer = begin_chunk();
    writer.add_member("role", "assistant").add_member("content", "");
    end_chunk(writer);
  }

  void on_open(Block& /*block*/) override {}

  void on_append(const Block& block, Escaped text) override {
    if (block.kind != BlockKind::tool_call && block.kind != BlockKind::native) {
      json::Writer writer = begin_chunk();
      writer.add_member(get_text_key(block.kind), text);
      end_chunk(writer);
    }
  }

  void on_close(const Block& block) override {
    if (block.kind == BlockKind::tool_call) {
      json::Writer writer = begin_chunk();
      writer.begin_array("tool_calls").begin_object().add_member("index", call_count_++);
      write_call(writer, block);
      writer.end_object().end_array();
      end_chunk(writer);
    }
  }

  void on_finish() override {
    json::Writer last_chunk = begin_chunk();
    end_chunk(last_chunk, get_finish_reason(get_sent_reply()));
    if (includes_usage() && get_sent_reply().usage) {
      json::Writer writer = begin_event();
      write_metadata(writer, get_sent_reply(), "chat.completion.chunk");
      writer.begin_array("choices").end_array();
      write_usage(chat_usage, *get_sent_reply().usage, writer);
      end_event(writer);
    }
    write(terminator);
  }

  json::Writer begin_chunk() {
    json::Writer writer = begin_event();
    write_metadata(writer, get_sent_reply(), "chat.completion.chunk");
    writer.begin_array("choices").begin_object().add_member("index", 0).begin_object("delta");
    return writer;
  }

  void end_chunk(json::Writer& writer, std::string_view finish_reason = {}) {
    writer.end_object().add_key("finish_reason");
    (finish_reason.empty() ? writer.add_value(nullptr) : writer.add_value(finish_reason))
        .end_object()
        .end_array();
    end_event(writer);
  }

  int call_count_ = 0;
};

}  // namespace

std::string write_reply(const Reply& reply) {
  std::string body;
  json::Writer writer(body);
  write_metadata(writer.begin_object(), reply, "chat.completion");
  writer.begin_array("choices").begin_object().add_member("index", 0);
  writer.begin_object("message").add_member("role", "assistant");
  for (const BlockKind kind : {BlockKind::text, BlockKind::thinking, BlockKind::refusal}) {
    std::string text;
    for (const Block& block : reply.blocks) {
      text += block.kind == kind ? std::string_view{block.text} : "";
    }
    if (!text.empty() || (kind == BlockKind::text && !reply.has_block(BlockKind::tool_call))) {
      writer.add_member(get_text_key(kind), Escaped{text});
    } else if (kind != BlockKind::thinking) {
      writer.add_member(get_text_key(kind), nullptr);
    }
  }
  if (reply.has_block(BlockKind::tool_call)) {
    writer.begin_array("tool_calls");
    for (const Block& block : reply.blocks) {
      if (block.kind == BlockKind::tool_call) {
        write_call(writer.begin_object(), block);
        writer.end_object();
      }
    }
    writer.end_array();
  }
  writer.end_object().add_member("logprobs", nullptr).add_member("finish_reason", get_finish_reason(reply));
  writer.end_object().end_array();
  if (reply.usage) {
    write_usage(chat_usage, *reply.usage, writer);
  }
  writer.end_object();
  return body;
}

std::unique_ptr<StreamWriter> make_stream_writer(std::string& out) {
  return std::make_unique<ChatStreamWriter>(out);
}

std::string_view get_error_type(int status) {
  if (status == 429 || status == 402) {
    return status == 429 ? "rate_limit_error" : "insufficient_quota";
  }
  return status >= 500 ? "server_error" : "invalid_request_error";
}

std::string write_error(const ApiError& error) {
  std::string body;
  json::Writer writer(body);
  write_error_member(writer.begin_object(), error);
  writer.end_object();
  return body;
}

}  // namespace tsugi::dialect::chat
