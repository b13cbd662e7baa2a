#include "dialect/request_patch.hpp"

#include <algorithm>

#include "dialect/signature.hpp"

namespace tsugi::dialect {
namespace {

/// Removes reasoning blocks that fail `should_keep`, and messages that become empty.
void drop_thinking(const Request& request, const PartPredicate& should_keep, json::Patch& patch) {
  const Conversation& conversation = request.get_conversation();
  const auto should_drop = [&](const Part& part) {
    return part.kind == PartKind::thinking && !should_keep(part);
  };
  const json::Value history = request.get_full_root()[request.get_codec().history_key];
  if (!history.is_array()) {
    return;
  }
  auto next = conversation.messages.begin();
  bool turn_lost_reasoning = false;
  patch.erase_if(history, [&](json::Value element) {
    const Message& message = *next++;
    const auto count = std::ranges::count_if(message.parts, should_drop);
    turn_lost_reasoning = message.role == Role::assistant && (turn_lost_reasoning || count > 0);
    if (count > 0 && count < std::ssize(message.parts)) {
      auto part = message.parts.begin();
      patch.erase_if(element["content"], [&](json::Value /*block*/) { return should_drop(*part++); });
    } else if (count == 0 && turn_lost_reasoning &&
               request.get_codec().reasoning_binding == ReasoningBinding::next_item &&
               !message.has_part(PartKind::native)) {
      // An item's id links it to the preceding reasoning item.
      patch.erase_if(element, [](json::Value member) { return member.has_key("id"); });
    }
    return count > 0 && count == std::ssize(message.parts);
  });
  // With manual thinking enabled, a tool loop without its first reasoning block is rejected.
  if (const json::Value thinking = request.get_full_root()["thinking"];
      thinking["type"] == "enabled" && conversation.is_tool_loop_without_reasoning(should_keep)) {
    patch.replace(thinking, R"({"type":"disabled"})");
  }
}

std::optional<std::string> apply_if_nonempty(const json::Patch& patch) {
  return patch.empty() ? std::nullopt : std::optional{patch.str()};
}

void set_max_tokens(const Request& request, const RequestEncodeOptions& target, bool is_fallback,
                    json::Patch& patch) {
  const json::Value member = request.find_max_tokens_member();
  const std::string_view key = request.get_codec().get_max_tokens_key(target.model);
  if (member && is_fallback && target.model.max_tokens_field && !request.get_shallow_root()[key].exists()) {
    patch.rename(member, key);
  }
  if (target.max_tokens && target.max_tokens != request.get_max_tokens()) {
    std::string count = std::to_string(target.max_tokens->count());
    member ? patch.replace(member, std::move(count))
           : patch.set(request.get_shallow_root(), key, std::move(count));
  }
  // A provider may use either key, so neither may exceed `target.max_tokens`.
  for (const std::string_view other_key : request.get_codec().max_tokens_keys) {
    const json::Value other = request.get_shallow_root()[other_key];
    if (target.max_tokens && other.get_raw().data() != member.get_raw().data() &&
        other.get_tokens() > target.max_tokens) {
      patch.replace(other, std::to_string(target.max_tokens->count()));
    }
  }
}

/// Drops sampling and reasoning parameters that `model` does not support, and maps the effort level.
void drop_unsupported_parameters(const Request& request, const ModelSpec& model, json::Patch& patch) {
  constexpr auto sampling = make_names("temperature", "top_p", "top_k");
  constexpr auto reasoning = make_names("reasoning_effort", "reasoning", "thinking");
  const json::Value top = request.get_shallow_root();
  patch.erase_if(top, [&](json::Value member) {
    const std::string_view key = member.get_key().bytes;
    return (!model.sampling && std::ranges::count(sampling, key) > 0) ||
           (model.reasoning == Reasoning::none && std::ranges::count(reasoning, key) > 0);
  });
  if (model.reasoning == Reasoning::none || model.reasoning == Reasoning::budget) {
    patch.erase_if(top["output_config"], [](json::Value member) { return member.has_key("effort"); });
  } else if (!model.efforts.empty()) {
    for (const json::Value level :
         {top["reasoning_effort"], top["reasoning"]["effort"], top["output_config"]["effort"]}) {
      if (const auto effort = find_nearest_effort(from_name<Effort>(level.get_escaped().bytes), model)) {
        patch.replace(level, json::quote(name(*effort)));
      }
    }
  }
}

}  // namespace

std::optional<std::string> filter_signatures(const Request& request, const ProviderSpec& provider,
                                             bool is_requested_provider) {
  if (!may_need_signature_edits(request, provider, is_requested_provider)) {
    return std::nullopt;
  }
  const std::string tag = make_signature_tag(provider);
  const PartPredicate is_own = [&](const Part& part) {
    return is_tagged(part.signature) ? strip_tag(part.signature, tag).has_value() : is_requested_provider;
  };
  json::Patch patch(request.get_body());
  drop_thinking(request, is_own, patch);
  for (const Message& message : request.get_conversation().messages) {
    if (const auto patch_signatures = request.get_codec().patch_signatures) {
      patch_signatures(message, provider, is_requested_provider, is_own, patch);
    }
    for (const Part& part : message.parts) {
      if (const auto raw_signature = strip_tag(part.signature, tag)) {
        const bool is_synthetic = raw_signature->empty() && part.source["encrypted_content"];
        patch.replace(part.signature, is_synthetic ? "null" : '"' + std::string(raw_signature->bytes) + '"');
      }
    }
  }
  return apply_if_nonempty(patch);
}

std::optional<std::string> drop_old_thinking(const Request& request, std::size_t keep_count) {
  const auto& messages = request.get_conversation().messages;
  const char* first_kept =
      keep_count == 0 || messages.empty()
          ? request.get_body().end()
          : messages[messages.size() - std::min(keep_count, messages.size())].source.get_raw().begin();
  json::Patch patch(request.get_body());
  drop_thinking(
      request, [first_kept](const Part& part) { return part.source.get_raw().begin() >= first_kept; }, patch);
  return apply_if_nonempty(patch);
}

json::Patch patch_parameters(const Request& request, const RequestEncodeOptions& target, bool is_fallback) {
  const ProviderSpec& provider = *target.model.provider;
  const json::Value model = request.get_shallow_root()["model"];
  json::Patch patch(request.get_body());
  if (provider.model_in_path) {
    patch.rename(model, "anthropic_version");
    patch.replace(model, json::quote(vertex_version));
  } else if (target.model.id != request.get_model()) {
    patch.replace(model, json::quote(target.model.id));
  }
  if (is_fallback) {
    drop_unsupported_parameters(request, target.model, patch);
  }
  set_max_tokens(request, target, is_fallback, patch);
  if (const auto patch_request = request.get_codec().patch_request) {
    patch_request(request, target, is_fallback, patch);
  }
  return patch;
}

}  // namespace tsugi::dialect
