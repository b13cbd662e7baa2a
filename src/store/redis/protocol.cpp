#include "store/redis/protocol.hpp"

#include <algorithm>
#include <new>

#include <hiredis.h>

#include "core/text.hpp"
#include "embedded/redis_scripts.hpp"

namespace tsugi::store::redis {
namespace {

/// Strips the arguments that Redis quotes in an unknown-command error.
std::string sanitize_error(std::string_view error) {
  return percent_encode(get_utf8_prefix(error.substr(0, error.find(", with args")), 200));
}

// NOLINTNEXTLINE(misc-no-recursion): the server's replies nest three deep.
Reply convert_reply(const redisReply& raw) {
  Reply reply;
  if (raw.type == REDIS_REPLY_STRING || raw.type == REDIS_REPLY_STATUS) {
    reply.kind = Reply::Kind::text;
    reply.text.assign(raw.str, raw.len);
  } else if (raw.type == REDIS_REPLY_INTEGER) {
    reply.kind = Reply::Kind::text;
    reply.text = std::to_string(raw.integer);
  } else if (raw.type == REDIS_REPLY_ERROR) {
    reply.kind = Reply::Kind::error;
    reply.text = sanitize_error({raw.str, raw.len});
  } else if (raw.type == REDIS_REPLY_ARRAY) {
    reply.kind = Reply::Kind::list;
    for (std::size_t index = 0; index < raw.elements; ++index) {
      reply.items.push_back(convert_reply(*raw.element[index]));
    }
  }
  return reply;
}

}  // namespace

std::string_view get_lua_source(std::string_view name) {
  const auto files = embedded::redis_scripts();
  return std::ranges::find(files, name, &EmbeddedFile::name)->text;
}

void Command::append_to(std::string& output) const {
  std::vector<const char*> pointers;
  std::vector<std::size_t> sizes;
  for (const std::string& arg : args_) {
    pointers.push_back(arg.data());
    sizes.push_back(arg.size());
  }
  char* bytes = nullptr;
  const auto size =
      redisFormatCommandArgv(&bytes, static_cast<int>(args_.size()), pointers.data(), sizes.data());
  if (size < 0) {
    throw std::bad_alloc();
  }
  const std::unique_ptr<char, void (*)(char*)> owner{bytes, &redisFreeCommand};
  output.append(bytes, static_cast<std::size_t>(size));
}

const Reply& Reply::operator[](std::size_t index) const {
  static const Reply nil;
  return index < items.size() ? items[index] : nil;
}

std::int64_t Reply::to_integer() const {
  return parse_integer(text).value_or(0);
}

ReplyReader::ReplyReader() : reader_(redisReaderCreate(), &redisReaderFree) {
  if (!reader_) {
    throw std::bad_alloc();
  }
}

void ReplyReader::feed(std::string_view bytes) {
  redisReaderFeed(reader_.get(), bytes.data(), bytes.size());
}

std::optional<Reply> ReplyReader::read_reply() {
  void* raw = nullptr;
  if (redisReaderGetReply(reader_.get(), &raw) != REDIS_OK || raw == nullptr) {
    return std::nullopt;
  }
  const std::unique_ptr<void, void (*)(void*)> owner{raw, &freeReplyObject};
  return convert_reply(*static_cast<redisReply*>(raw));
}

bool ReplyReader::has_error() const {
  return reader_->err != 0;
}

}  // namespace tsugi::store::redis
