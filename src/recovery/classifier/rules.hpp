#pragma once

#include <optional>
#include <string_view>

#include "core/failure.hpp"

namespace tsugi::recovery {

struct RuleMatch {
  FailureClass kind = FailureClass::server_error;
  SizeLimit limit = SizeLimit::context_window;
};

/// Classifies an error without its token counts. The lines must come from `normalize_codes` and
/// `normalize_message`.
RuleMatch match_rules(int status, std::string_view code_lines, std::string_view message_lines);

/// Like `match_rules`, without the rules that match only a keyword or a status. Absent if none matches.
std::optional<RuleMatch> match_specific_rules(int status, std::string_view code_lines,
                                              std::string_view message_lines);

}  // namespace tsugi::recovery
