#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/enum_names.hpp"

namespace tsugi {

enum class Repair : std::uint8_t {
  wait,
  switch_model,
  compact,
  lower_budget,
  raise_budget,
  resume,
  continue_output,
  strip_thinking,
  hedge,
};

constexpr auto get_names(Repair /*tag*/) {
  return make_names("wait", "switch", "compact", "lower_budget", "raise_budget", "resume", "continue",
                    "strip_thinking", "hedge");
}

class RepairSet {
 public:
  static constexpr RepairSet get_all() { return RepairSet{(1U << enum_count<Repair>)-1}; }
  /// Parses "none" or comma-separated names. Returns nullopt if a name is unknown.
  static std::optional<RepairSet> parse(std::string_view list);

  constexpr RepairSet() = default;
  constexpr explicit RepairSet(Repair repair) : bits_(get_mask(repair)) {}

  constexpr bool has(Repair repair) const { return (bits_ & get_mask(repair)) != 0; }
  constexpr bool empty() const { return bits_ == 0; }
  constexpr void add(Repair repair) { bits_ |= get_mask(repair); }
  constexpr void remove(Repair repair) { bits_ &= ~get_mask(repair); }
  constexpr RepairSet operator&(RepairSet other) const { return RepairSet{bits_ & other.bits_}; }
  constexpr bool operator==(const RepairSet&) const = default;

 private:
  constexpr explicit RepairSet(unsigned bits) : bits_(bits) {}
  static constexpr unsigned get_mask(Repair repair) { return 1U << static_cast<unsigned>(repair); }

  unsigned bits_ = 0;
};

/// The inverse of `RepairSet::parse`.
std::string to_string(RepairSet repairs);

}  // namespace tsugi
