#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "core/attempt_record.hpp"

namespace tsugi::report {

enum class RequestFilter : std::uint8_t { all, recovered, failed, truncated, fallback };

constexpr auto get_names(RequestFilter /*tag*/) {
  return make_names("all", "rescued", "lost", "cut_short", "fallback");
}

struct RequestSearch {
  /// A complete request id, or a substring of any attempt's session, key, model, class, repair or reason.
  std::string text;
  RequestFilter filter = RequestFilter::all;
  /// The `next` cursor of the previous page.
  std::optional<RequestId> before;
};

/// Returns a JSON page of finished requests and their attempts, newest first. The scan is bounded, so a short
/// page can have a `next`. Blocks. Throws `store::StoreError`.
std::string search_requests(const std::filesystem::path& ledger, const RequestSearch& search);

}  // namespace tsugi::report
