#include "gateway/job/recovery_options.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "dialect/signature.hpp"
#include "recovery/compaction/compaction.hpp"

namespace tsugi::gateway {
namespace {

/// A client that is summarizing its own history needs it sent uncompacted.
bool is_client_compaction(const RequestContext& context) {
  return find_header(context.caller.headers, "x-claude-code-request-class") == "compaction" ||
         std::ranges::any_of(context.request.get_shallow_root()["input"],
                             [](json::Value item) { return item["type"] == "compaction_trigger"; });
}

/// Keeps a conversation on one provider key, which has its prompt cache.
std::size_t compute_key_affinity(const RequestContext& context) {
  // Requests can reference stored state only under the first key; responses under other keys are copied.
  if (context.is_generation() && context.request.get_features().provider_state) {
    return 0;
  }
  constexpr std::size_t sample_size = 256;
  const json::Value history = context.request.get_shallow_root()[context.request.get_codec().history_key];
  const json::Value first_message =
      context.request.get_codec().system_key.empty() && history.at(1) ? history.at(1) : history.at(0);
  return std::hash<std::string_view>{}(context.caller.session.empty()
                                           ? get_utf8_suffix(first_message.get_raw(), sample_size)
                                           : context.caller.session);
}

/// Keeps a conversation on one deployment, which has its prompt cache. Other calls are spread at random.
std::size_t compute_pool_affinity(const RequestContext& context) {
  const std::hash<std::string> hash;
  if (!context.is_generation()) {
    return hash(to_string(context.id));
  }
  if (!context.caller.session.empty()) {
    return hash(context.caller.session);
  }
  // Unlike the raw first message, this digest ignores the cache markers that clients move between turns.
  const json::Value history = context.request.get_shallow_root()[context.request.get_codec().history_key];
  return hash(history.is_array() ? to_hex(recovery::compute_opening_digest(context.request))
                                 : history.get_string());
}

}  // namespace

recovery::Brief make_recovery_options(const RequestContext& context) {
  recovery::Brief options{
      .model = &context.model,
      .allowed = context.caller.repairs,
      .deadline = context.get_deadline(),
      .affinity = context.model.deployments.empty() ||
                          (context.is_generation() && context.request.get_features().provider_state)
                      ? compute_key_affinity(context)
                      : compute_pool_affinity(context),
      .deployments = context.deployments,
      .allows_fallbacks = context.is_generation()};
  if (const auto& opening = context.gateway.settings->opening;
      opening && context.kind == CallKind::generation && !context.caller.session.empty()) {
    options.opening_model = &opening->model_by_dialect[context.request.get_codec().dialect];
  }
  if (context.is_generation()) {
    options.max_tokens = context.request.get_max_tokens();
    options.has_side_effects =
        context.request.get_features().side_effects || context.request.get_features().provider_state;
    if (context.request.get_features().provider_state) {
      options.allowed.remove(Repair::compact);
      options.allowed.remove(Repair::switch_model);
    }
    if (is_client_compaction(context)) {
      options.allowed.remove(Repair::compact);
    }
  } else {
    // Another model's token count or embeddings would be incorrect, but another deployment's are not.
    RepairSet repairs{Repair::wait};
    if (context.kind != CallKind::native_compaction) {
      repairs.add(Repair::hedge);
    }
    if (context.kind != CallKind::native_compaction && !context.model.deployments.empty()) {
      repairs.add(Repair::switch_model);
    }
    options.allowed = options.allowed & repairs;
  }
  return options;
}

bool may_be_compacted(const RequestContext& context) {
  return context.kind == CallKind::generation &&
         (context.caller.repairs & context.model.repairs).has(Repair::compact) &&
         !context.request.get_features().provider_state;
}

dialect::ResponseTransform make_response_transform(const RequestContext& context, const ModelSpec& model) {
  dialect::ResponseTransform transform{.from = model.provider->dialect, .to = model.provider->dialect};
  if (context.needs_translation(model)) {
    transform.to = context.request.get_codec().dialect;
    transform.id_suffix = context.get_serial();
    transform.tools = context.request.get_conversation().options.tools;
    transform.hides_thinking =
        transform.to == context.requested_provider.dialect &&
        context.request.get_codec().reasoning_binding == dialect::ReasoningBinding::not_signed;
    transform.created = std::chrono::floor<std::chrono::seconds>(get_wall_time()).time_since_epoch().count();
  }
  if (transform.is_translation() || model.provider != &context.requested_provider) {
    transform.tag = dialect::make_signature_tag(*model.provider);
  }
  return transform;
}

}  // namespace tsugi::gateway
