#include "dialect/framing/sse.hpp"

#include <algorithm>
#include <iterator>

#include "core/text.hpp"

namespace tsugi::dialect {
namespace {

constexpr std::size_t npos = std::string_view::npos;

/// The index of the first CR or LF at or after `from`, or npos. The window keeps both searches linear.
std::size_t find_line_end(std::string_view text, std::size_t from) {
  constexpr std::size_t window_size = 512;
  for (; from < text.size(); from += window_size) {
    const std::string_view window = text.substr(from, window_size);
    const std::size_t line_feed = window.find('\n');
    if (const std::size_t index = std::min(line_feed, window.substr(0, line_feed).find('\r'));
        index != npos) {
      return from + index;
    }
  }
  return npos;
}

/// Returns the end of the first blank line after `from`, or npos. Lines end at LF, CRLF or CR.
std::size_t find_event_end(std::string_view text, std::size_t from) {
  for (std::size_t index = find_line_end(text, from); index != npos; index = find_line_end(text, index + 1)) {
    const std::string_view line_ends = text.substr(0, index + 1);
    if (line_ends.ends_with("\n\n") || line_ends.ends_with("\n\r\n") || line_ends.ends_with("\r\r")) {
      return index + 1;
    }
  }
  return npos;
}

}  // namespace

void append_event(std::string& out, std::string_view name, std::string_view data) {
  if (!name.empty()) {
    out.append("event: ").append(name).append("\n");
  }
  out += "data: ";
  std::ranges::replace_copy_if(
      data, std::back_inserter(out), [](char c) { return c == '\n' || c == '\r'; }, ' ');
  out += "\n\n";
}

void SseSplitter::feed(std::string_view bytes) {
  is_buffered_ = !pending_.empty();
  pending_ = is_buffered_ ? std::string_view{buffer_.append(bytes)} : bytes;
}

std::optional<SseEvent> SseSplitter::read_next() {
  const std::size_t end = find_event_end(pending_, scan_offset_);
  if (end != std::string_view::npos) {
    const std::string_view raw = pending_.substr(0, end);
    pending_.remove_prefix(end);
    scan_offset_ = 0;
    return read_fields(raw);
  }
  if (is_buffered_) {
    buffer_.erase(0, buffer_.size() - pending_.size());
  } else {
    buffer_.assign(pending_);
  }
  pending_ = buffer_;
  is_buffered_ = true;
  scan_offset_ = pending_.size();
  return std::nullopt;
}

SseEvent SseSplitter::read_fields(std::string_view raw) {
  SseEvent event{.raw = raw};
  bool is_joined = false;
  for (std::string_view lines = strip_bom(raw); !lines.empty();) {
    const std::string_view line = lines.substr(0, find_line_end(lines, 0) + 1);
    lines.remove_prefix(line.size());
    if (line.starts_with("event:")) {
      event.name = trim(line.substr(6));
    } else if (line.starts_with("data:") && event.data.empty()) {
      event.data = trim(line.substr(5));
    } else if (line.starts_with("data:")) {
      if (!is_joined) {
        joined_data_.assign(event.data);
        is_joined = true;
      }
      event.data = joined_data_.append("\n").append(trim(line.substr(5)));
    } else if (line.starts_with("error:")) {
      // Older llama.cpp servers.
      event.name = "error";
      event.data = trim(line.substr(6));
    } else if (line.starts_with('{') && event.data.empty()) {
      // Some servers answer a stream with a bare JSON error.
      event.data = trim({line.begin(), raw.end()});
      break;
    }
  }
  return event;
}

}  // namespace tsugi::dialect
