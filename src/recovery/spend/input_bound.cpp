#include "recovery/spend/input_bound.hpp"

#include <algorithm>
#include <span>

#include "core/text.hpp"

namespace tsugi::recovery {
namespace {

using dialect::MediaKind;

// Providers add text of their own. In recorded calls it exceeds the request's bytes by up to 863 tokens with
// function tools, and by up to 4,371 with a tool that the provider defines.
constexpr Tokens template_overhead{256};
constexpr Tokens tool_use_overhead{1'024};
constexpr Tokens builtin_tool_overhead{5'000};
/// For an inline image on a model with no `max_image_tokens`.
constexpr Tokens default_image_tokens{6'000};

Tokens compute_overhead(const dialect::Request& request) {
  const json::Value tools = request.get_shallow_root()["tools"];
  const auto builtin_count = std::ranges::count_if(tools, [](json::Value tool) {
    const json::Value type = tool["type"];
    return type && type != "function" && type != "custom" && type != "namespace";
  });
  return template_overhead + (tools.empty() ? Tokens{} : tool_use_overhead) +
         (builtin_tool_overhead * builtin_count);
}

bool may_request_long_ttl(const dialect::Request& request) {
  return request.get_part_counts().cache_markers > 0 || request.get_shallow_root()["prompt_cache_options"];
}

/// Whether `value`, or any string inside it, starts with `prefix`.
bool has_string_prefix(json::Value value, std::string_view prefix) {
  return value.get_escaped().bytes.starts_with(prefix) ||
         std::ranges::any_of(value, [&](json::Value inner) { return has_string_prefix(inner, prefix); });
}

/// Replaces the bytes of each media part by that part's own bound.
class MediaScanner {
 public:
  MediaScanner(const ModelSpec& model, std::span<const std::string_view> counted_spans, InputBound& bound)
      : model_(model), counted_spans_(counted_spans), bound_(bound) {}

  void scan(json::Value value) {
    MediaKind kind = MediaKind::none;
    for (const json::Value member : value) {
      kind = value.is_object() && member.has_key("type")
                 ? std::max(kind, dialect::get_media_kind(member.get_escaped().bytes))
                 : kind;
    }
    const bool is_text_document = value["source"]["type"] == "text" || value["source"]["type"] == "content";
    if (kind == MediaKind::image || (kind == MediaKind::file && !is_text_document)) {
      add_media(value, kind);
      return;
    }
    for (const json::Value inner : value) {
      // A tool's input is the user's own JSON.
      if (!inner.empty() && !inner.has_key("input")) {
        scan(inner);
      }
    }
  }

 private:
  void add_media(json::Value part, MediaKind kind) {
    const std::size_t uncounted_size = get_uncounted_size(part.get_raw());
    const bool is_inline = part["source"]["type"] == "base64" || has_string_prefix(part, "data:");
    // The content of a URL can change between calls.
    if (uncounted_size == 0 && (is_inline || !contains(part.get_raw(), ":/"))) {
      return;
    }
    if (kind == MediaKind::image && (model_.max_image_tokens || is_inline)) {
      bound_.tokens += model_.max_image_tokens.value_or(default_image_tokens) -
                       Tokens{static_cast<std::int64_t>(uncounted_size)};
    } else {
      bound_.has_file = true;
      bound_.has_linked_file |= !is_inline && kind == MediaKind::file;
    }
  }

  std::size_t get_uncounted_size(std::string_view text) const {
    for (const std::string_view span : counted_spans_) {
      if (!span.empty() && text.begin() >= span.begin() && text.begin() < span.end()) {
        return static_cast<std::size_t>(text.end() - std::min(text.end(), span.end()));
      }
    }
    return text.size();
  }

  const ModelSpec& model_;
  std::span<const std::string_view> counted_spans_;
  InputBound& bound_;
};

InputBound compute_uncounted_bound(const dialect::Request& request, const ModelSpec& model,
                                   std::span<const std::string_view> counted_spans) {
  InputBound bound = compute_quick_input_bound(request, model);
  if (bound.cache_write == CacheWrite::long_ttl && !contains(request.get_body(), R"("1h")") &&
      !contains(request.get_body(), R"("12h")")) {
    bound.cache_write = CacheWrite::short_ttl;
  }
  const dialect::PartCounts& counts = request.get_part_counts();
  if (counts.images + counts.files > 0 && request.get_full_root()) {
    bound.tokens = Tokens{std::ssize(request.get_body())} + compute_overhead(request);
    bound.has_file = false;
    MediaScanner scanner(model, counted_spans, bound);
    for (const json::Value member : request.get_full_root()) {
      if (!member.has_key("tools")) {
        scanner.scan(member);
      }
    }
  }
  for (const std::string_view span : counted_spans) {
    bound.tokens -= Tokens{std::ssize(span)};
  }
  return bound;
}

}  // namespace

InputBound compute_quick_input_bound(const dialect::Request& request, const ModelSpec& model) {
  const dialect::PartCounts& counts = request.get_part_counts();
  return {.tokens = Tokens{std::ssize(request.get_body())} + compute_overhead(request) +
                    (model.max_image_tokens.value_or(default_image_tokens) * counts.images),
          .has_file = counts.files > 0 || (counts.images > 0 && !model.max_image_tokens),
          .has_hidden_input = request.get_features().hidden_input,
          .cache_write = may_request_long_ttl(request) ? CacheWrite::long_ttl : CacheWrite::short_ttl};
}

InputBound compute_parsed_input_bound(const dialect::Request& request, const ModelSpec& model) {
  return compute_uncounted_bound(request, model, {});
}

InputBound compute_counted_input_bound(const dialect::Request& request, const ModelSpec& model,
                                       const InputFingerprint& fingerprint, const PrefixCount& count) {
  const auto counted_spans = find_counted_spans(request, fingerprint, count);
  InputBound bound = compute_uncounted_bound(request, model, counted_spans);
  bound.tokens += count.tokens;
  // A provider with automatic caching would have used it in the counted call.
  if (!count.used_cache && !may_request_long_ttl(request)) {
    bound.cache_write = CacheWrite::none;
  }
  return bound;
}

}  // namespace tsugi::recovery
