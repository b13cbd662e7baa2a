#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace tsugi::dialect {

/// Content whose token count does not follow from its size in the request.
enum class MediaKind : std::uint8_t {
  none,
  image,
  audio,
  /// A document, video or other file. One of any size can fill the context window.
  file,
};

/// Returns the kind of a content part in any dialect, from the escaped text of its `type`.
constexpr MediaKind get_media_kind(std::string_view type) {
  if (type.find('\\') != std::string_view::npos) {
    return MediaKind::file;
  }
  type.remove_prefix(type.starts_with("input_") ? 6 : 0);
  if (type == "image" || type == "image_url" || type == "image_file" || type == "computer_screenshot") {
    return MediaKind::image;
  }
  if (type == "audio") {
    return MediaKind::audio;
  }
  const bool is_file = type == "file" || type.starts_with("pdf") || type == "container_upload" ||
                       type == "file_url" || type == "audio_url" || type.starts_with("document") ||
                       type.starts_with("video");
  return is_file ? MediaKind::file : MediaKind::none;
}

/// Counts of `type` members at any depth of a request, so each is an upper bound.
struct PartCounts {
  std::uint32_t images = 0;
  std::uint32_t audio_clips = 0;
  std::uint32_t files = 0;
  std::uint32_t cache_markers = 0;

  void add_type(std::string_view type) {
    // Fast path for the most frequent types, such as `text` and `tool_use`.
    if (type.empty() || type.front() == 't' || type.front() == 's' || type.front() == 'o' ||
        type == "function") {
      return;
    }
    const MediaKind kind = get_media_kind(type);
    images += kind == MediaKind::image ? 1 : 0;
    audio_clips += kind == MediaKind::audio ? 1 : 0;
    files += kind == MediaKind::file ? 1 : 0;
    cache_markers += type == "ephemeral" ? 1 : 0;
  }
};

}  // namespace tsugi::dialect
