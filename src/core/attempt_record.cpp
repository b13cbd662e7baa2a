#include "core/attempt_record.hpp"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <random>

#include <fmt/compile.h>

namespace tsugi {
namespace {

constexpr std::string_view id_prefix = "req_";
constexpr std::size_t sequence_digits = 16;
constexpr std::size_t node_digits = 4;

template <class Integer>
bool parse_hex(std::string_view digits, Integer& value) {
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value, 16);
  return error == std::errc{} && end == digits.data() + digits.size();
}

}  // namespace

RequestId RequestId::generate() {
  static const auto this_node = static_cast<std::uint16_t>(std::random_device{}());
  static std::atomic<std::int64_t> last_sequence{0};
  const std::int64_t now = std::chrono::floor<std::chrono::microseconds>(std::chrono::system_clock::now())
                               .time_since_epoch()
                               .count();
  std::int64_t previous = last_sequence.load(std::memory_order_relaxed);
  while (!last_sequence.compare_exchange_weak(previous, std::max(previous + 1, now),
                                              std::memory_order_relaxed)) {
  }
  return {.sequence = std::max(previous + 1, now), .node = this_node};
}

std::optional<RequestId> RequestId::parse(std::string_view text) {
  RequestId id;
  const bool valid = text.size() == id_prefix.size() + sequence_digits + node_digits &&
                     text.starts_with(id_prefix) &&
                     parse_hex(text.substr(id_prefix.size(), sequence_digits), id.sequence) &&
                     parse_hex(text.substr(id_prefix.size() + sequence_digits), id.node);
  return valid ? std::optional{id} : std::nullopt;
}

std::string to_string(RequestId id) {
  return fmt::format(FMT_COMPILE("{}{:016x}{:04x}"), id_prefix, id.sequence, id.node);
}

}  // namespace tsugi
