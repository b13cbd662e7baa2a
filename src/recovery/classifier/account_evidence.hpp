#pragma once

#include "core/failure.hpp"
#include "recovery/classifier/error_text.hpp"

namespace tsugi::recovery {

/// Returns true if an error of class `kind` is proven to apply to the provider account, and so to every
/// caller. An error message can quote the request, so an unanchored match is not proof.
bool has_account_evidence(FailureClass kind, int status, const ErrorText& text);

}  // namespace tsugi::recovery
