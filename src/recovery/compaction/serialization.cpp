#include <algorithm>

#include <fmt/format.h>

#include "core/text.hpp"
#include "json/writer.hpp"
#include "recovery/compaction/compaction.hpp"

namespace tsugi::recovery {
namespace {

using dialect::Part;

constexpr std::int64_t compaction_format_version = 1;

void hash_parts(const std::vector<Part>& parts, Hasher& hasher) {
  for (const Part& part : parts) {
    if (part.kind == dialect::PartKind::thinking) {
      continue;
    }
    const std::array<char, 2> kind{static_cast<char>(part.kind), static_cast<char>(part.is_error)};
    const dialect::Media& media = part.media;
    for (const std::string_view field :
         {std::string_view{kind.data(), kind.size()}, part.text.bytes, part.call_id.bytes, part.name.bytes,
          part.arguments.get_raw(), media.base64.bytes, media.url.bytes, media.file_id.bytes,
          part.kind == dialect::PartKind::native ? part.source.get_raw() : ""}) {
      hasher.add(field);
    }
    hash_parts(part.content, hasher);
  }
  hasher.add("end");
}

}  // namespace

std::vector<Digest> compute_prefix_digests(const dialect::Conversation& conversation,
                                           std::span<const std::size_t> lengths) {
  std::vector<Digest> digests;
  Hasher hasher;
  std::size_t index = 0;
  for (const std::size_t length : lengths) {
    for (; index < length; ++index) {
      const dialect::Message& message = conversation.messages[index];
      hasher.add(name(message.role));
      // System text is never summarized, and often contains the date.
      if (message.role != dialect::Role::system) {
        hash_parts(message.parts, hasher);
      }
    }
    digests.push_back(hasher.get_digest());
  }
  return digests;
}

Digest compute_opening_digest(const dialect::Request& request) {
  constexpr std::size_t sample_size = 4'096;
  const dialect::DialectCodec& codec = request.get_codec();
  for (const json::Value element : request.get_shallow_root()[codec.history_key]) {
    const std::string single_message_body =
        fmt::format(R"({{"{}":[{}]}})", codec.history_key, element.get_raw());
    const json::Document document(single_message_body);
    const dialect::Conversation parsed = codec.read_request(document.get_root());
    if (!parsed.messages.empty() && parsed.messages.front().role != dialect::Role::system) {
      Hasher hasher;
      for (const Part& part : parsed.messages.front().parts) {
        hasher.add(get_utf8_suffix(part.text.bytes, sample_size));
      }
      return hasher.get_digest();
    }
  }
  return {};
}

std::string encode_compaction(const Compaction& compaction) {
  std::string stored;
  json::Writer(stored)
      .begin_object()
      .add_member("version", compaction_format_version)
      .add_member("summarized", compaction.summarized_count)
      .add_member("summary", compaction.summary)
      .add_member_if("own_words", compaction.user_text_index)
      .add_member("covered", compaction.message_count)
      .add_member("strips_thinking", compaction.strips_thinking)
      .add_member_if("longest_result", compaction.max_result_tokens)
      .add_member("imageless", compaction.images_dropped_before)
      .add_member("scale", compaction.scale)
      .end_object();
  return stored;
}

std::optional<Compaction> decode_compaction(std::string_view stored) {
  const json::Document document(stored);
  const json::Value root = document.get_root();
  if (root["version"].get_integer() != compaction_format_version) {
    return std::nullopt;
  }
  const auto read_index = [&](std::string_view key) {
    return static_cast<std::size_t>(root[key].get_integer().value_or(0));
  };
  return Compaction{
      .summarized_count = read_index("summarized"),
      .summary = root["summary"].get_string(),
      .user_text_index = root["own_words"] ? std::optional{read_index("own_words")} : std::nullopt,
      .message_count = read_index("covered"),
      .strips_thinking = root["strips_thinking"].is_true(),
      .max_result_tokens = root["longest_result"].get_tokens(),
      .images_dropped_before = read_index("imageless"),
      .scale = root["scale"].get_number().value_or(1)};
}

}  // namespace tsugi::recovery
