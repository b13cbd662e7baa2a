#include "dialect/stream_writer.hpp"

#include <utility>

#include "dialect/framing/sse.hpp"

namespace tsugi::dialect {

void StreamWriter::begin(const Reply& metadata) {
  sent_reply_ = {
      .id = metadata.id, .model = metadata.model, .created = metadata.created, .usage = metadata.usage};
  sent_reply_.envelope = metadata.envelope;
  has_begun_ = true;
  on_begin();
}

void StreamWriter::resume(Reply sent_reply) {
  sent_reply_ = std::move(sent_reply);
  has_begun_ = true;
  has_open_block_ = !sent_reply_.blocks.empty();
}

void StreamWriter::open_block(const Block& block) {
  close_block();
  const int position = sent_reply_.blocks.empty() ? 0 : sent_reply_.blocks.back().position + 1;
  Block& new_block = sent_reply_.blocks.emplace_back(block);
  new_block.text.clear();
  new_block.position = position;
  new_block.part = 0;
  new_block.complete = false;
  has_open_block_ = true;
  on_open(new_block);
}

void StreamWriter::append(json::Escaped text) {
  if (!text.empty()) {
    sent_reply_.blocks.back().text += text.bytes;
    on_append(sent_reply_.blocks.back(), text);
  }
}

void StreamWriter::close_block(const Block* source) {
  if (!std::exchange(has_open_block_, false)) {
    return;
  }
  Block& block = sent_reply_.blocks.back();
  if (source != nullptr) {
    block.signature = source->signature;
    block.native = source->native;
  }
  block.complete = true;
  on_close(block);
}

void StreamWriter::write_complete_block(const Block& block) {
  open_block(block);
  append({block.text});
  close_block();
}

void StreamWriter::finish(const Reply& final_reply) {
  sent_reply_.stop = final_reply.stop;
  sent_reply_.stop_sequence = final_reply.stop_sequence;
  sent_reply_.usage = final_reply.usage;
  close_block();
  on_finish();
}

void StreamWriter::write_keep_alive(bool /*opened*/) {
  write(": keep-alive\n\n");
}

json::Writer StreamWriter::begin_event(std::string_view type) {
  event_type_ = type;
  event_data_.clear();
  json::Writer writer(event_data_);
  writer.begin_object().add_member_if("type", json::Escaped{type});
  return writer;
}

void StreamWriter::end_event(json::Writer& writer) {
  writer.end_object();
  append_event(out_, event_type_, event_data_);
}

}  // namespace tsugi::dialect
