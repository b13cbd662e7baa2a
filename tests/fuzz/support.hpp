#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "core/model.hpp"

namespace tsugi::fuzz {

inline constexpr std::array dialects{Dialect::chat, Dialect::messages, Dialect::responses};

/// Random source seeded with a hash of the input, so that seed files are plain text and failures reproduce.
class FuzzRandom {
 public:
  explicit FuzzRandom(std::string_view input);

  std::size_t next_below(std::size_t bound);
  bool next_bool() { return next_below(2) == 0; }
  Dialect next_dialect() { return dialects.at(next_below(dialects.size())); }

 private:
  std::uint64_t state_;
};

/// Defined by each fuzz target.
void run_target(std::string_view input, FuzzRandom& random);

/// If `condition` is false, prints `invariant` and `output`, and aborts.
void require(bool condition, std::string_view invariant, std::string_view output = {});

/// Validates `text` with Boost.JSON, which shares no code with the parser under test.
bool is_strict_json(std::string_view text);

/// A model and a provider with random capability flags.
struct RandomModel {
  RandomModel(Dialect dialect, FuzzRandom& random);
  RandomModel(const RandomModel&) = delete;
  RandomModel& operator=(const RandomModel&) = delete;

  ProviderSpec provider;
  ModelSpec spec;
};

}  // namespace tsugi::fuzz
