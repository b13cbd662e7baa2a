#include <algorithm>

#include <fmt/format.h>

#include "dialect/chat/chat.hpp"
#include "dialect/openai_usage.hpp"
#include "dialect/responses/responses.hpp"
#include "dialect/stream_writer.hpp"

namespace tsugi::dialect::responses {
namespace {

using json::Escaped;

/// Response members that tsugi writes; the others are copied from `Reply::envelope`.
constexpr auto generated_members = make_names("id", "object", "created_at", "model", "status", "error",
                                              "incomplete_details", "output", "output_text", "usage");

/// Returns `block.item_id`, or generates a unique id if it is empty.
std::string get_item_id(const Reply& reply, const Block& block, std::size_t index) {
  if (!block.item_id.empty()) {
    return block.item_id;
  }
  const std::string_view prefix = is_message(block) ? "msg" : block.kind == BlockKind::thinking ? "rs" : "fc";
  return fmt::format("{}_{}_{}", prefix, std::string_view{reply.id}.substr(reply.id.find('_') + 1), index);
}

void write_part(json::Writer& writer, const Block& block) {
  writer.begin_object();
  if (block.kind == BlockKind::refusal) {
    writer.add_member("type", "refusal").add_member("refusal", Escaped{block.text});
  } else if (block.kind == BlockKind::thinking) {
    writer.add_member("type", "summary_text").add_member("text", Escaped{block.text});
  } else {
    writer.add_member("type", "output_text").add_member("text", Escaped{block.text});
    writer.begin_array("annotations").end_array().begin_array("logprobs").end_array();
  }
  writer.end_object();
}

/// `blocks` are the parts of one item. Content is omitted if `status` is "in_progress".
void write_output_item(json::Writer& writer, std::span<const Block> blocks, std::string_view id,
                       std::string_view status) {
  const Block& block = blocks.front();
  const bool is_in_progress = status == "in_progress";
  if (!block.native.empty() && (!is_in_progress || block.kind == BlockKind::native || block.freeform)) {
    writer.add_value(json::Raw{block.native});
    return;
  }
  writer.begin_object().add_member("id", Escaped{id});
  if (block.kind == BlockKind::tool_call) {
    writer.add_member("type", "function_call")
        .add_member("status", status)
        .add_member("call_id", Escaped{block.call_id});
    writer.add_member_if("namespace", Escaped{block.scope});
    writer.add_member("name", Escaped{block.name}).add_member("arguments", Escaped{block.text}).end_object();
    return;
  }
  if (block.kind == BlockKind::thinking) {
    writer.add_member("type", "reasoning")
        .add_member_if("encrypted_content", Escaped{is_in_progress ? "" : std::string_view{block.signature}});
  } else {
    writer.add_member("type", "message").add_member("status", status).add_member("role", "assistant");
    writer.add_member_if("phase", Escaped{block.phase});
  }
  writer.begin_array(block.kind == BlockKind::thinking ? "summary" : "content");
  for (const Block& part : blocks) {
    if (!is_in_progress && (is_message(part) || !part.text.empty())) {
      write_part(writer, part);
    }
  }
  writer.end_array().end_object();
}

/// Returns the blocks of the item whose last block has index `end - 1`.
std::span<const Block> get_item_blocks(const Reply& reply, std::size_t end) {
  std::size_t start = end - 1;
  while (start > 0 && is_message(reply.blocks[start]) && reply.blocks[start].part > 0) {
    --start;
  }
  return std::span{reply.blocks}.subspan(start, end - start);
}

bool is_incomplete(const Reply& reply) {
  return reply.stop >= StopReason::max_tokens;
}

std::string_view get_final_status(const Reply& reply) {
  return is_incomplete(reply) ? "incomplete" : "completed";
}

void write_output(json::Writer& writer, const Reply& reply, std::string_view status) {
  const std::size_t count = reply.blocks.size();
  writer.begin_array("output");
  for (std::size_t end = 1; end <= count; ++end) {
    if (end == count || !is_message(reply.blocks[end]) || reply.blocks[end].part == 0) {
      const std::span<const Block> item = get_item_blocks(reply, end);
      const bool is_truncated = end == count && status != "completed";
      write_output_item(writer, item, get_item_id(reply, item.front(), end - 1),
                        is_truncated ? "incomplete" : "completed");
    }
  }
  writer.end_array();
}

void write_response(json::Writer& writer, const Reply& reply, std::string_view status,
                    const ApiError* error = nullptr) {
  writer.begin_object().add_member("id", Escaped{reply.id}).add_member("object", "response");
  writer.add_member("created_at", reply.created)
      .add_member("status", status)
      .add_member("model", Escaped{reply.model});
  if (error != nullptr) {
    writer.begin_object("error")
        .add_member("code", error->code)
        .add_member("message", error->message)
        .end_object();
  } else {
    writer.add_member("error", nullptr);
  }
  if (status == "incomplete") {
    writer.begin_object("incomplete_details")
        .add_member("reason", get_stop_reason_name(incomplete_reason_names, *reply.stop))
        .end_object();
  } else {
    writer.add_member("incomplete_details", nullptr);
  }
  write_output(writer, reply, status);
  if (reply.usage && status != "in_progress") {
    write_usage(responses_usage, *reply.usage, writer);
  }
  constexpr std::string_view default_envelope =
      R"({"parallel_tool_calls":true,"tool_choice":"auto","tools":[]})";
  const json::Document envelope(reply.envelope.empty() ? default_envelope : reply.envelope, {.depth = 1});
  for (const json::Value member : envelope.get_root()) {
    if (std::ranges::count(generated_members, member.get_key().bytes) == 0) {
      writer.add_member(member.get_key().bytes, member);
    }
  }
  writer.end_object();
}

class ResponsesStreamWriter final : public StreamWriter {
 public:
  using StreamWriter::StreamWriter;

  /// The SDKs raise only on `error`, and Codex reads only `response.failed`, so both are sent.
  void fail(const ApiError& error) override {
    json::Writer error_event = begin_sequenced_event("error");
    error_event.add_member("code", error.code)
        .add_member("message", error.message)
        .add_member("param", nullptr);
    error_event.begin_object("error")
        .add_member("type", chat::get_error_type(error.status))
        .add_member("code", error.code);
    end_event(error_event.add_member("message", error.message).add_member("param", nullptr).end_object());
    json::Writer failed_event = begin_sequenced_event("response.failed");
    write_response(failed_event.add_key("response"), get_sent_reply(), "failed", &error);
    end_event(failed_event);
  }

  /// Codex's idle timer counts only events, which are allowed only if `is_open`.
  void write_keep_alive(bool is_open) override {
    if (is_open) {
      json::Writer writer = begin_event("keepalive");
      end_event(writer);
    } else {
      StreamWriter::write_keep_alive(is_open);
    }
  }

 private:
  void on_begin() override {
    for (const std::string_view type : {"response.created", "response.in_progress"}) {
      json::Writer writer = begin_sequenced_event(type);
      write_response(writer.add_key("response"), get_sent_reply(), "in_progress");
      end_event(writer);
    }
  }

  void on_open(Block& block) override {
    block.item_id = get_item_id(get_sent_reply(), block, get_sent_reply().blocks.size() - 1);
    write_item_event("response.output_item.added", "in_progress");
    if (is_message(block)) {
      write_part_event("response.content_part.added", block);
    }
  }

  void on_append(const Block& block, Escaped text) override {
    if (block.kind == BlockKind::thinking && block.text.size() == text.bytes.size()) {
      Block empty_block = block;
      empty_block.text.clear();
      write_part_event("response.reasoning_summary_part.added", empty_block);
    }
    write_text_event(block, "delta", "delta", text);
  }

  void on_close(const Block& block) override {
    if (block.kind != BlockKind::thinking || !block.text.empty()) {
      const std::string_view key = block.kind == BlockKind::tool_call ? "arguments"
                                   : block.kind == BlockKind::refusal ? "refusal"
                                                                      : "text";
      write_text_event(block, "done", key, {block.text});
      if (is_message(block) || block.kind == BlockKind::thinking) {
        write_part_event(
            is_message(block) ? "response.content_part.done" : "response.reasoning_summary_part.done", block);
      }
    }
    write_item_event("response.output_item.done", get_final_status(get_sent_reply()));
  }

  void on_finish() override {
    json::Writer writer =
        begin_sequenced_event(is_incomplete(get_sent_reply()) ? "response.incomplete" : "response.completed");
    write_response(writer.add_key("response"), get_sent_reply(), get_final_status(get_sent_reply()));
    end_event(writer);
  }

  json::Writer begin_sequenced_event(std::string_view type) {
    json::Writer writer = begin_event(type);
    writer.add_member("sequence_number", allocate_sequence());
    return writer;
  }

  json::Writer begin_block_event(std::string_view type, const Block& block) {
    json::Writer writer = begin_sequenced_event(type);
    writer.add_member("item_id", Escaped{block.item_id}).add_member("output_index", block.position);
    if (block.kind != BlockKind::tool_call) {
      writer.add_member(is_message(block) ? "content_index" : "summary_index", block.part);
    }
    return writer;
  }

  void write_item_event(std::string_view type, std::string_view status) {
    const std::span<const Block> item = get_item_blocks(get_sent_reply(), get_sent_reply().blocks.size());
    json::Writer writer = begin_sequenced_event(type);
    write_output_item(writer.add_member("output_index", item.front().position).add_key("item"), item,
                      item.front().item_id, status);
    end_event(writer);
  }

  void write_part_event(std::string_view type, const Block& block) {
    json::Writer writer = begin_block_event(type, block);
    write_part(writer.add_key("part"), block);
    end_event(writer);
  }

  void write_text_event(const Block& block, std::string_view phase, std::string_view key, Escaped text) {
    constexpr auto event_names =
        make_names("output_text", "reasoning_summary_text", "refusal", "function_call_arguments");
    if (block.kind == BlockKind::native || block.freeform) {
      return;
    }
    event_name_.assign("response.")
        .append(event_names[static_cast<std::size_t>(block.kind)])
        .append(".")
        .append(phase);
    json::Writer writer = begin_block_event(event_name_, block);
    if (block.kind == BlockKind::text) {
      writer.begin_array("logprobs").end_array();
    }
    end_event(writer.add_member(key, text));
  }

  std::string event_name_;
};

}  // namespace

std::string write_reply(const Reply& reply) {
  std::string body;
  json::Writer writer(body);
  write_response(writer, reply, get_final_status(reply));
  return body;
}

std::unique_ptr<StreamWriter> make_stream_writer(std::string& out) {
  return std::make_unique<ResponsesStreamWriter>(out);
}

}  // namespace tsugi::dialect::responses
