#pragma once

#include <optional>
#include <string>

#include "dialect/request.hpp"
#include "dialect/response_transform.hpp"
#include "recovery/stream/overlap_matcher.hpp"

/// A partial reply is the output that later attempts must continue, in the client's dialect: the sent part of
/// a stream, or the text of a truncated non-streaming reply.
namespace tsugi::recovery {

/// Returns why `partial` cannot be continued into a valid reply.
std::optional<std::string_view> find_resume_error(const dialect::Request& request,
                                                  const dialect::Reply& partial);

/// Returns `reply` up to its first tool call, without a trailing incomplete character.
dialect::Reply make_partial_reply(dialect::Reply reply);

/// Counts the trailing bytes of `escaped` that may be an incomplete character.
std::size_t count_incomplete_char_bytes(std::string_view escaped);

/// Absent if `partial` has no text, in which case the request is retried unchanged.
std::optional<ResumeMethod> select_resume_method(const dialect::Request& request,
                                                 const dialect::Reply& partial, const ModelSpec& model);

/// Returns the body of `request`, with messages that make a model continue `partial`.
std::string build_continuation_body(const dialect::Request& request, const dialect::Reply& partial,
                                    ResumeMethod method);

/// Drops a truncated tool call from `reply`, and sets a truncation stop reason.
void mark_truncated(dialect::Reply& reply);

}  // namespace tsugi::recovery
