#include "config/key_file.hpp"

#include <utility>

#include "config/sections.hpp"
#include "core/text.hpp"

namespace tsugi::config {
namespace {

constexpr std::uintmax_t max_key_file_bytes = 16'384;

std::string load_key_file(const std::filesystem::path& path) {
  // Fails for a pipe, whose reader could block an event loop.
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error) {
    throw SettingsError(path.string() + ": cannot be read: " + error.message());
  }
  const std::string text = size <= max_key_file_bytes ? read_text_file(path) : "";
  const std::string_view key = trim(strip_bom(text));
  if (key.empty() || !is_valid_header_value(key) || key.starts_with('{')) {
    throw SettingsError(path.string() + ": must contain only a key or an access token, on one line");
  }
  return std::string(key);
}

}  // namespace

KeyFile::KeyFile(std::filesystem::path path) : path_(std::move(path)), key_(load_key_file(path_)) {}

std::string KeyFile::get_key(Clock::time_point now) {
  const std::scoped_lock lock(mutex_);
  if (now >= next_read_) {
    next_read_ = now + std::chrono::seconds{1};
    try {
      key_ = load_key_file(path_);
    } catch (const SettingsError&) {
      return key_;
    }
  }
  return key_;
}

}  // namespace tsugi::config
