#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/units.hpp"

struct redisReader;  // NOLINT(readability-identifier-naming): hiredis names it.

namespace tsugi::store::redis {

/// The prefix of every key. The number is the key format version.
inline constexpr std::string_view key_prefix = "tsugi:1:";

/// The text of a file in lua/.
std::string_view get_lua_source(std::string_view name);

class Command {
 public:
  Command() = default;
  Command(std::initializer_list<std::string_view> args) : args_(args.begin(), args.end()) {}

  template <class... Values>
  Command& add(Values&&... values) {
    (push(std::forward<Values>(values)), ...);
    return *this;
  }

  void append_to(std::string& output) const;

 private:
  void push(std::string text) { args_.push_back(std::move(text)); }
  void push(Money amount) { push(amount.count()); }
  void push(Day day) { push(day.time_since_epoch().count()); }
  void push(std::integral auto number) { push(std::to_string(number)); }
  void push(const Command& other) { args_.insert(args_.end(), other.args_.begin(), other.args_.end()); }

  std::vector<std::string> args_;
};

struct Reply {
  enum class Kind : std::uint8_t {
    nil,
    /// Integers too.
    text,
    list,
    /// The server rejected the command.
    error,
    /// The command may or may not have run.
    no_reply,
  };

  Kind kind = Kind::nil;
  /// For a failure, its cause, which is safe to log.
  std::string text;
  std::vector<Reply> items;

  bool is_failure() const { return kind == Kind::error || kind == Kind::no_reply; }
  /// Nil if there is no such item.
  const Reply& operator[](std::size_t index) const;
  /// For a value that a script has validated; 0 if it is not an integer.
  std::int64_t to_integer() const;
};

/// Parses the input of a connection into replies.
class ReplyReader {
 public:
  ReplyReader();

  void feed(std::string_view bytes);
  /// Returns nullopt until a reply is complete, or if `has_error`.
  std::optional<Reply> read_reply();
  bool has_error() const;

 private:
  std::unique_ptr<redisReader, void (*)(redisReader*)> reader_;
};

}  // namespace tsugi::store::redis
