#include "dialect/translate.hpp"

#include <unordered_set>

#include "core/text.hpp"

namespace tsugi::dialect {
namespace {

constexpr std::size_t max_tool_name_length = 64;

}  // namespace

std::optional<std::string> find_untranslatable_feature(const Request& request, Dialect target) {
  if (!request.get_full_root()) {
    return "a body that is malformed below its top level";
  }
  if (request.get_features().provider_state) {
    return "provider-side state";
  }
  const Conversation& conversation = request.get_conversation();
  std::string feature = conversation.untranslatable_feature;
  const auto is_untranslatable = [&feature](const Part& part) {
    if (part.kind == PartKind::native) {
      feature = "content of type `" +
                json::unescape({get_utf8_prefix(part.name.bytes, max_tool_name_length)}) + "`";
    } else if (!part.media.file_id.empty()) {
      feature = "a provider-side file";
    }
    return !feature.empty();
  };
  if (!feature.empty() || conversation.has_part_if(is_untranslatable)) {
    return feature;
  }
  std::unordered_set<std::string_view> names;
  for (const Tool& tool : conversation.options.tools) {
    if (tool.name.bytes.size() > max_tool_name_length) {
      return "a tool name of over 64 characters";
    }
    if (!names.insert(tool.name.bytes).second) {
      return "duplicate tool names";
    }
  }
  feature = get_codec(target).find_unsupported_feature(conversation);
  return feature.empty() ? std::nullopt : std::optional{feature};
}

std::string translate_request(const Request& request, const RequestEncodeOptions& target) {
  std::string body;
  body.reserve(request.get_body().size() + (request.get_body().size() / 8) + 512);
  json::Writer writer(body);
  writer.begin_object();
  if (target.model.provider->model_in_path) {
    writer.add_member("anthropic_version", vertex_version);
  } else {
    writer.add_member("model", target.model.id);
  }
  get_codec(target.model.provider->dialect).write_request(writer, request.get_conversation(), target);
  if (target.streamed) {
    writer.add_member("stream", true);
  }
  writer.end_object();
  return body;
}

}  // namespace tsugi::dialect
