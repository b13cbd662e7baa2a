#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/commands.hpp"
#include "config/calendar.hpp"
#include "store/ledger/ledger_query.hpp"

namespace tsugi::cli {

/// Throws `UsageError`, which lists the names that `option` takes.
template <NamedEnum Enum>
Enum parse_enum_option(std::string_view option, std::string_view text) {
  const auto value = from_name<Enum>(text);
  if (!value) {
    throw UsageError(
        fmt::format("{}: \"{}\" is not one of {}", option, text, fmt::join(get_names(Enum{}), ", ")));
  }
  return *value;
}

/// Builds the query for the filters in `options`. Throws `UsageError`.
store::LedgerQuery make_ledger_query(const LedgerOptions& options, const config::Calendar& calendar);

}  // namespace tsugi::cli
