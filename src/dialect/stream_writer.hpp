#pragma once

#include <string>
#include <string_view>

#include "dialect/api_error.hpp"
#include "dialect/reply.hpp"
#include "json/writer.hpp"

namespace tsugi::dialect {

/// Writes a valid stream: one start event, blocks with contiguous positions, one final event.
class StreamWriter {
 public:
  explicit StreamWriter(std::string& out) : out_(out) {}
  StreamWriter(const StreamWriter&) = delete;
  StreamWriter& operator=(const StreamWriter&) = delete;
  virtual ~StreamWriter() = default;

  /// Starts the stream with the id, model and input usage of `metadata`.
  void begin(const Reply& metadata);
  /// Continues a stream after `sent_reply`, whose last block is still open.
  void resume(Reply sent_reply);

  /// Closes the open block and opens a copy of `block` without its text.
  void open_block(const Block& block);
  void append(json::Escaped text);
  /// Closes the open block, if any, copying `signature` and `native` from `source`.
  void close_block(const Block* source = nullptr);
  void write_complete_block(const Block& block);

  /// Ends the stream with the stop reason and usage of `final_reply`.
  void finish(const Reply& final_reply);
  /// Ends the stream with an error that the dialect's SDKs raise.
  virtual void fail(const ApiError& error) = 0;
  /// `is_open`: the start event has been sent to the client.
  virtual void write_keep_alive(bool is_open);

  bool has_begun() const { return has_begun_; }
  bool has_open_block() const { return has_open_block_; }
  const Reply& get_sent_reply() const { return sent_reply_; }
  /// Chat sends usage only if the client requested it.
  void omit_usage() { includes_usage_ = false; }

 protected:
  virtual void on_begin() = 0;
  /// May assign dialect-specific ids to `block`.
  virtual void on_open(Block& block) = 0;
  virtual void on_append(const Block& block, json::Escaped text) = 0;
  virtual void on_close(const Block& block) = 0;
  virtual void on_finish() = 0;

  /// Starts an event and its JSON object. A non-empty `type` is the event name and first member.
  json::Writer begin_event(std::string_view type = {});
  void end_event(json::Writer& writer);
  void write(std::string_view bytes) { out_ += bytes; }
  bool includes_usage() const { return includes_usage_; }
  std::int64_t allocate_sequence() { return sent_reply_.next_sequence++; }

 private:
  std::string& out_;
  std::string_view event_type_;
  std::string event_data_;
  Reply sent_reply_;
  bool has_begun_ = false;
  bool has_open_block_ = false;
  bool includes_usage_ = true;
};

}  // namespace tsugi::dialect
