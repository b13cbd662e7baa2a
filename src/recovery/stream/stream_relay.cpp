#include "recovery/stream/stream_relay.hpp"

#include <algorithm>
#include <utility>

#include "recovery/stream/partial_reply.hpp"

namespace tsugi::recovery {

using dialect::EventKind;

StreamRelay::StreamRelay(ClientStream& client, const dialect::ResponseTransform& transform,
                         ContinuationMerger* merger)
    : client_(client),
      transform_(transform),
      reader_(dialect::get_codec(transform.from)),
      merger_(merger),
      emitter_(client, transform),
      verbatim_(!transform.is_translation() && merger == nullptr) {}

StreamRelay::Progress StreamRelay::feed(std::string_view bytes) {
  reader_.feed(bytes);
  return read_events();
}

void StreamRelay::feed_end() {
  reader_.feed_end();
  read_events();
}

StreamRelay::Progress StreamRelay::read_events() {
  Progress progress = Progress::none;
  verbatim_ = verbatim_ && !client_.is_writer_active();
  std::uint64_t progress_count = get_reply().progress_count;
  while (const auto event = reader_.read_next()) {
    if (verbatim_) {
      forward_event(*event);
    } else if (event->kind == EventKind::output && !get_reply().stop) {
      emit_new_text();
    }
    const bool made_progress =
        std::exchange(progress_count, get_reply().progress_count) != get_reply().progress_count;
    if (made_progress && (event->kind == EventKind::output || event->kind == EventKind::tool_input)) {
      progress = Progress::output;
    } else if (made_progress || (event->kind == EventKind::keep_alive && get_reply().is_thinking())) {
      progress = std::max(progress, Progress::activity);
    }
  }
  return progress;
}

void StreamRelay::emit_new_text() {
  if (merger_ != nullptr) {
    merger_->advance(get_reply());
  }
  if (client_.is_buffered()) {
    return;
  }
  merger_ != nullptr ? ReplyEmitter(client_).advance(merger_->get_merged()) : emitter_.advance(get_reply());
}

void StreamRelay::forward_event(const dialect::StreamReader::Event& event) {
  if (event.kind == EventKind::error || event.kind == EventKind::malformed ||
      (event.kind == EventKind::usage && !client_.includes_usage()) ||
      (event.kind == EventKind::keep_alive && !client_.is_committed())) {
    return;
  }
  buffering_calls_ |= event.kind == EventKind::tool_input;
  const auto& blocks = get_reply().blocks;
  const bool is_sendable = event.kind == EventKind::output && !buffering_calls_ && !get_reply().stop &&
                           !client_.is_buffered() &&
                           (blocks.empty() || count_incomplete_char_bytes(blocks.back().text) == 0);
  const bool should_flush = is_sendable || (event.kind == EventKind::keep_alive && buffer_.empty());
  std::string& out = should_flush ? client_.get_output() : buffer_;
  if (should_flush && !buffer_.empty()) {
    out += std::exchange(buffer_, {});
  }
  if (transform_.needs_patch() && event.data) {
    dialect::append_event(out, event.name, patch_model_and_signatures(event.data, transform_));
  } else {
    out += event.raw;
  }
  if (should_flush) {
    client_.commit();
    forwarded_ = {blocks.size(), blocks.empty() ? 0 : blocks.back().text.size(), get_reply().next_sequence};
  }
}

void StreamRelay::transfer_to_writer() {
  if (!verbatim_ || !client_.is_committed() || client_.is_writer_active()) {
    return;
  }
  dialect::Reply sent = transform_metadata(get_reply(), transform_);
  sent.stop.reset();
  sent.next_sequence = forwarded_.next_sequence;
  for (std::size_t index = 0; index < forwarded_.block_count; ++index) {
    sent.blocks.push_back(apply_transform(get_reply().blocks[index], index, transform_).back());
  }
  if (!sent.blocks.empty()) {
    sent.blocks.back().text.resize(forwarded_.last_block_size);
    emitter_.seek(forwarded_.block_count - (forwarded_.last_block_size > 0 ? 1 : 0),
                  forwarded_.last_block_size);
  }
  client_.get_writer().resume(std::move(sent));
}

void StreamRelay::flush_text() {
  transfer_to_writer();
  emitter_.flush(get_reply());
}

void StreamRelay::finish() {
  if (!verbatim_ || get_reply().stop_corrected || client_.is_writer_active()) {
    transfer_to_writer();
    emitter_.finish(get_reply());
    return;
  }
  client_.commit();
  client_.get_output() += buffer_;
  if (!get_reply().ended) {
    client_.get_output() += client_.get_codec().terminator;
  }
}

}  // namespace tsugi::recovery
