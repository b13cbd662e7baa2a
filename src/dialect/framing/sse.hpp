#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace tsugi::dialect {

struct SseEvent {
  /// The event's bytes, including the terminating blank line.
  std::string_view raw;
  std::string_view name;
  /// Empty for a comment.
  std::string_view data;
};

/// Appends an event. `data` is JSON, so its line breaks are replaced by spaces.
void append_event(std::string& out, std::string_view name, std::string_view data);

/// Splits bytes into server-sent events. Copies only events that span `feed` calls.
class SseSplitter {
 public:
  /// `bytes` must stay valid until `read_next` returns nullopt.
  void feed(std::string_view bytes);
  /// Valid until the next call.
  std::optional<SseEvent> read_next();
  /// Returns the bytes of the incomplete event.
  std::string_view get_pending_bytes() const { return pending_; }

 private:
  SseEvent read_fields(std::string_view raw);

  std::string_view pending_;
  /// Backs `pending_` between `feed` calls.
  std::string buffer_;
  bool is_buffered_ = false;
  /// Length of the prefix of `pending_` known to contain no blank line.
  std::size_t scan_offset_ = 0;
  std::string joined_data_;
};

}  // namespace tsugi::dialect
