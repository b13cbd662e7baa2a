#include "support.hpp"

#include <cstdio>
#include <cstdlib>
#include <functional>

#include <boost/json/parse.hpp>
#include <fmt/core.h>

#include "json/document.hpp"

namespace tsugi::fuzz {

FuzzRandom::FuzzRandom(std::string_view input) : state_(std::hash<std::string_view>{}(input)) {}

std::size_t FuzzRandom::next_below(std::size_t bound) {
  state_ = (state_ * 6'364'136'223'846'793'005U) + 1;
  return (state_ >> 33) % bound;
}

void require(bool condition, std::string_view invariant, std::string_view output) {
  if (!condition) {
    fmt::print(stderr, "Invariant violated: {}\n{:?}\n", invariant, output);
    std::abort();
  }
}

bool is_strict_json(std::string_view text) {
  boost::json::parse_options options;
  options.max_depth = json::max_nesting;
  boost::system::error_code error;
  boost::json::parse(text, error, {}, options);
  return !error;
}

RandomModel::RandomModel(Dialect dialect, FuzzRandom& random)
    : provider{.name = "other",
               .dialect = dialect,
               .prefill_flags = random.next_bool(),
               .supports_stream_options = random.next_bool(),
               .requires_call_signatures = random.next_bool(),
               .short_call_ids = random.next_bool()},
      spec{.name = "other",
           .id = "other \"model\"",
           .provider = &provider,
           .max_output = Tokens{8'000},
           .prefill = random.next_bool(),
           .forced_tools = random.next_bool(),
           .chat_tools_with_reasoning = random.next_bool(),
           .sampling = random.next_bool(),
           .reasoning = static_cast<Reasoning>(random.next_below(get_names(Reasoning{}).size()))} {
  if (random.next_bool()) {
    spec.efforts = {Effort::low, Effort::high};
  }
  if (random.next_bool()) {
    spec.max_tokens_field =
        random.next_bool() ? MaxTokensField::max_tokens : MaxTokensField::max_completion_tokens;
  }
}

}  // namespace tsugi::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view input{reinterpret_cast<const char*>(data), size};
  tsugi::fuzz::FuzzRandom random(input);
  tsugi::fuzz::run_target(input, random);
  return 0;
}
