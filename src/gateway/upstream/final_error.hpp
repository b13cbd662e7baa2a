#pragma once

#include <string>

#include "dialect/codec.hpp"
#include "gateway/upstream/attempt_result.hpp"

namespace tsugi::gateway {

/// The error returned to the client for an unrepaired failure.
struct FinalError {
  /// For a stream that is already open.
  dialect::ApiError api_error;
  /// The provider's body if the client can parse it, else `api_error` in the client's dialect.
  std::string body;
};

/// The error for other requests that are rejected because of `result`. Omits the provider's text, which may
/// quote the failed request.
dialect::ApiError make_cached_error(const AttemptResult& result, Dialect client);

FinalError make_final_error(const AttemptResult& result, const dialect::DialectCodec& codec);

}  // namespace tsugi::gateway
