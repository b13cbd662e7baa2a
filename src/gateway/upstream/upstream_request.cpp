#include "gateway/upstream/upstream_request.hpp"

#include "dialect/request_patch.hpp"
#include "dialect/signature.hpp"
#include "dialect/translate.hpp"
#include "gateway/context/header_rules.hpp"

namespace tsugi::gateway {
namespace {

/// The untagged signatures of the history, if it has any, were issued by the provider of `model`.
bool owns_history(const RequestContext& context, const ModelSpec& model) {
  return model.provider == &context.requested_provider || !context.may_have_reasoning;
}

}  // namespace

std::string make_request_target(const Endpoint& endpoint, std::string_view path,
                                std::string_view caller_query) {
  std::string target = endpoint.path;
  target += path;
  char separator = '?';
  for (const std::string_view query : {std::string_view{endpoint.query}, caller_query}) {
    if (!query.empty()) {
      target.append(1, std::exchange(separator, '&')).append(query);
    }
  }
  return target;
}

UpstreamRequest::UpstreamRequest(const RequestContext& context, const dialect::Request& request,
                                 UpstreamTarget upstream, std::optional<Tokens> output_limit, bool prefilled,
                                 int hedge_number)
    : max_tokens(output_limit) {
  const ModelSpec& model = *upstream.model;
  const ProviderSpec& provider = *model.provider;
  const HeaderForwardingOptions options{
      .is_requested_provider = &provider == &context.requested_provider ||
                               (context.kind != CallKind::summary && context.is_requested_model(model)),
      .is_original_request = context.kind != CallKind::summary && !context.needs_translation(model),
      .has_provider_key = context.caller.has_provider_key};
  const bool keeps_query = options.is_requested_provider && !context.needs_translation(model);
  target = make_request_target(provider.endpoint,
                               dialect::make_call_path(model, context.kind, context.is_streaming()).value(),
                               keeps_query ? context.caller.query : "");
  headers = make_upstream_headers(context.caller.headers, upstream, options);
  write_body(context, request, model, prefilled);
  pooled = !context.is_generation() || provider.idempotent || !request.get_features().side_effects;
  add_idempotency_key(context, provider,
                      !context.is_requested_model(model) || &request != &context.request ||
                          (context.is_generation() && max_tokens != request.get_max_tokens()),
                      hedge_number);
}

bool UpstreamRequest::needs_full_parse(const RequestContext& context, const dialect::Request& request,
                                       const ModelSpec& model) {
  return context.needs_translation(model) ||
         dialect::may_need_signature_edits(request, *model.provider, owns_history(context, model));
}

void UpstreamRequest::write_body(const RequestContext& context, const dialect::Request& request,
                                 const ModelSpec& model, bool prefilled) {
  const ProviderSpec& provider = *model.provider;
  dialect::RequestEncodeOptions options{
      .model = model, .max_tokens = max_tokens, .streamed = context.is_streaming(), .prefilled = prefilled};
  if (context.needs_translation(model)) {
    options.tag = dialect::make_signature_tag(provider);
    translated_ = dialect::translate_request(request, options);
    body = json::Patch(translated_);
    return;
  }
  if (auto edited = dialect::filter_signatures(request, provider, owns_history(context, model))) {
    edited_.emplace(request.get_codec(), std::move(*edited));
  }
  body = dialect::patch_parameters(edited_ ? *edited_ : request, options, !context.is_requested_model(model));
}

/// An identical retry has the same key; a repaired request has one derived from its body.
void UpstreamRequest::add_idempotency_key(const RequestContext& context, const ProviderSpec& provider,
                                          bool repaired, int hedge_number) {
  const Caller& caller = context.caller;
  std::string key;
  if (!caller.idempotency_key.empty() && context.kind != CallKind::summary) {
    // Client keys share the operator's account, where their idempotency keys must not collide.
    key = caller.key != nullptr ? caller.make_scoped_key("upstream", caller.idempotency_key)
                                : std::string(caller.idempotency_key);
  } else if (provider.idempotent) {
    key = to_string(context.id);
  } else {
    return;
  }
  if (hedge_number > 0) {
    // Under the same key, the provider would attach the hedge to the call that hangs.
    key = to_hex(compute_digest({key, std::to_string(hedge_number)}));
  }
  headers.add("idempotency-key", repaired ? to_hex(compute_digest({key, body.str()})) : key);
}

}  // namespace tsugi::gateway
