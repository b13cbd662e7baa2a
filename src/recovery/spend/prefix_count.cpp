#include "recovery/spend/prefix_count.hpp"

#include <algorithm>
#include <bit>

#include "core/digest.hpp"
#include "json/writer.hpp"

namespace tsugi::recovery {
namespace {

constexpr std::int64_t prefix_count_format_version = 1;
constexpr std::size_t chunk_size = 4'096;
constexpr std::size_t hash_size = 16;

std::array<std::string_view, 3> get_input_members(const dialect::Request& request) {
  const json::Value root = request.get_shallow_root();
  const dialect::DialectCodec& codec = request.get_codec();
  return {root[codec.history_key].get_raw(), codec.system_key.empty() ? "" : root[codec.system_key].get_raw(),
          root["tools"].get_raw()};
}

}  // namespace

InputFingerprint compute_input_fingerprint(const dialect::Request& request) {
  InputFingerprint fingerprint;
  const auto members = get_input_members(request);
  for (std::size_t index = 0; index < members.size(); ++index) {
    for (std::size_t offset = 0; offset < members[index].size(); offset += chunk_size) {
      fingerprint.chunk_hashes[index].append(
          to_hex(compute_digest({members[index].substr(offset, chunk_size)})), 0, hash_size);
    }
  }
  Hasher options;
  for (const std::string_view key :
       {"context_management", "truncation", "transforms", "thinking", "prompt_cache_options"}) {
    options.add(request.get_shallow_root()[key].get_raw());
  }
  fingerprint.options_hash = to_hex(options.get_digest());
  return fingerprint;
}

std::array<std::string, 2> get_prefix_keys(const InputFingerprint& fingerprint) {
  const std::string& hashes = *std::ranges::max_element(fingerprint.chunk_hashes, {}, &std::string::size);
  // A power of two, so that the length stays the same while the conversation grows.
  const std::size_t chunk_count = std::bit_floor(std::max<std::size_t>(hashes.size() / hash_size * 3 / 4, 1));
  return {hashes.substr(0, chunk_count * hash_size), hashes.substr(0, (chunk_count + 1) / 2 * hash_size)};
}

std::array<std::string_view, 3> find_counted_spans(const dialect::Request& request,
                                                   const InputFingerprint& fingerprint,
                                                   const PrefixCount& count) {
  if (fingerprint.options_hash != count.fingerprint.options_hash) {
    return {};
  }
  auto spans = get_input_members(request);
  for (std::size_t index = 0; index < spans.size(); ++index) {
    const std::string& hashes = fingerprint.chunk_hashes[index];
    const auto equal_size = static_cast<std::size_t>(
        std::ranges::mismatch(hashes, count.fingerprint.chunk_hashes[index]).in1 - hashes.begin());
    spans[index] = spans[index].substr(0, equal_size / hash_size * chunk_size);
  }
  return spans;
}

std::string encode_prefix_count(const PrefixCount& count) {
  std::string stored;
  json::Writer writer(stored);
  writer.begin_object().add_member("version", prefix_count_format_version).add_member("tokens", count.tokens);
  writer.add_member("used_cache", count.used_cache).add_member("options", count.fingerprint.options_hash);
  writer.begin_array("chunks");
  for (const std::string& hashes : count.fingerprint.chunk_hashes) {
    writer.add_value(hashes);
  }
  writer.end_array().end_object();
  return stored;
}

std::optional<PrefixCount> decode_prefix_count(std::string_view stored) {
  const json::Document document(stored);
  const json::Value root = document.get_root();
  if (root["version"].get_integer() != prefix_count_format_version || !root["tokens"].get_tokens()) {
    return std::nullopt;
  }
  const json::Value chunks = root["chunks"];
  return PrefixCount{.fingerprint = {.chunk_hashes = {chunks.at(0).get_string(), chunks.at(1).get_string(),
                                                      chunks.at(2).get_string()},
                                     .options_hash = root["options"].get_string()},
                     .tokens = *root["tokens"].get_tokens(),
                     .used_cache = root["used_cache"].is_true()};
}

}  // namespace tsugi::recovery
