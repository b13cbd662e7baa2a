#include "recovery/model_compatibility.hpp"

#include "dialect/translate.hpp"

namespace tsugi::recovery {

std::optional<std::string> find_incompatibility(const dialect::Request& request, const ModelSpec& model) {
  using dialect::PartKind;
  const Dialect upstream = model.provider->dialect;
  if (upstream != request.get_codec().dialect) {
    if (const auto feature = dialect::find_untranslatable_feature(request, upstream)) {
      return std::string(name(upstream)) + " does not support " + *feature;
    }
  }
  const dialect::Conversation& conversation = request.get_conversation();
  const dialect::GenerationOptions& options = conversation.options;
  const bool has_tools = !conversation.tool_source.empty() || request.get_shallow_root()["functions"];

  const bool prefilled = request.get_codec().has_implicit_prefill && !conversation.messages.empty() &&
                         conversation.messages.back().role == dialect::Role::assistant;
  const std::initializer_list<std::pair<bool, std::string_view>> checks = {
      {!model.tools && (has_tools || conversation.has_part(PartKind::tool_call)), "tools are not supported"},
      {!model.forced_tools && options.requires_tool_call(), "forced tool calls are not supported"},
      {!model.chat_tools_with_reasoning && dialect::get_codec(model).has_chat_extensions && has_tools &&
           options.effort > Effort::none,
       "tools with reasoning are not supported on chat"},
      {!model.images && conversation.has_part(PartKind::image), "images are not supported"},
      {!model.documents && conversation.has_part(PartKind::document), "documents are not supported"},
      {!model.structured_output && options.format, "structured output is not supported"},
      {!model.prefill && prefilled, "prefill is not supported"},
  };
  for (const auto& [is_unsupported, reason] : checks) {
    if (is_unsupported) {
      return std::string(reason);
    }
  }
  return std::nullopt;
}

}  // namespace tsugi::recovery
