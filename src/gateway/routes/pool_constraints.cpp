#include "gateway/routes/pool_constraints.hpp"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "dialect/signature.hpp"

namespace tsugi::gateway {
namespace {

/// Returns the provider in the pool `model` that issued the latest signature of `conversation`, if any.
const ProviderSpec* find_signature_owner(const ModelSpec& model, const dialect::Conversation& conversation) {
  for (const dialect::Message& message : std::views::reverse(conversation.messages)) {
    for (const dialect::Part& part : message.parts) {
      if (part.signature.get_escaped().empty()) {
        continue;
      }
      if (!dialect::is_tagged(part.signature)) {
        return model.provider;
      }
      const auto issuer = std::ranges::find_if(model.deployments, [&](const ModelSpec& deployment) {
        return dialect::strip_tag(part.signature, dialect::make_signature_tag(*deployment.provider))
            .has_value();
      });
      return issuer == model.deployments.end() ? nullptr : issuer->provider;
    }
  }
  return nullptr;
}

}  // namespace

bool may_have_provider_data(const dialect::Request& request) {
  constexpr auto markers = make_names("signature\"", "\"reasoning", "thinking\"", "\"file_id\"");
  return std::ranges::any_of(markers, [&](std::string_view marker) {
    return memmem(request.get_body().data(), request.get_body().size(), marker.data(), marker.size()) !=
           nullptr;
  });
}

void add_ownership_constraints(const ModelSpec& model, const dialect::Request& request, CallKind kind,
                               const ProviderSpec* state_owner,
                               recovery::DeploymentConstraints& constraints) {
  if (kind == CallKind::embedding) {
    return;
  }
  // The opaque output of a native compaction is valid only where it was made, and nothing records where a
  // file is stored.
  bool needs_one_provider = kind == CallKind::native_compaction || request.get_features().provider_state;
  if (!needs_one_provider && may_have_provider_data(request)) {
    const dialect::Conversation& conversation = request.get_conversation();
    constraints.owner = find_signature_owner(model, conversation);
    needs_one_provider =
        conversation.has_part_if([](const dialect::Part& part) { return !part.media.file_id.empty(); });
  }
  for (std::size_t index = 0; needs_one_provider && index < model.deployments.size(); ++index) {
    const ProviderSpec* provider = model.deployments[index].provider;
    state_owner = state_owner == nullptr && !constraints.excluded[index] ? provider : state_owner;
    constraints.excluded[index] = constraints.excluded[index] || provider != state_owner;
  }
}

}  // namespace tsugi::gateway
