#pragma once

#include <optional>
#include <string>

#include "gateway/context/request_context.hpp"
#include "json/patch.hpp"
#include "net/header_block.hpp"
#include "recovery/action.hpp"

namespace tsugi::gateway {

std::string make_request_target(const Endpoint& endpoint, std::string_view path,
                                std::string_view caller_query);

/// One attempt's request as it goes to the provider.
class UpstreamRequest {
 public:
  /// `request` is `context.request` or a repaired version of it, and must outlive this object.
  UpstreamRequest(const RequestContext& context, const dialect::Request& request, UpstreamTarget upstream,
                  std::optional<Tokens> output_limit, bool prefilled, int hedge_number);

  /// Whether encoding parses the history, instead of only patching a few members.
  static bool needs_full_parse(const RequestContext& context, const dialect::Request& request,
                               const ModelSpec& model);

  std::string target;
  net::HeaderBlock headers;
  /// The bytes of the request, with the edits that this model needs.
  json::Patch body;
  /// A pooled connection is allowed, since a retry after a stale one is safe.
  bool pooled = true;
  std::optional<Tokens> max_tokens;

 private:
  void write_body(const RequestContext& context, const dialect::Request& request, const ModelSpec& model,
                  bool prefilled);
  void add_idempotency_key(const RequestContext& context, const ProviderSpec& provider, bool repaired,
                           int hedge_number);

  /// One of these backs `body` if it is not the request's own bytes.
  std::string translated_;
  std::optional<dialect::Request> edited_;
};

}  // namespace tsugi::gateway
