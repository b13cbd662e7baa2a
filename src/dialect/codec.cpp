#include "dialect/codec.hpp"

#include <array>

#include "dialect/chat/chat.hpp"
#include "dialect/messages/messages.hpp"
#include "dialect/responses/responses.hpp"

namespace tsugi::dialect {

const DialectCodec& get_codec(Dialect dialect) {
  static constexpr std::array codecs{&chat::dialect_codec, &messages::dialect_codec,
                                     &responses::dialect_codec};
  static_assert(codecs.size() == enum_count<Dialect>);
  return *codecs[static_cast<std::size_t>(dialect)];
}

std::optional<std::string> make_call_path(const ModelSpec& model, CallKind kind, bool streamed) {
  const DialectCodec::Paths& paths = get_codec(model).paths;
  if (kind == CallKind::generation || kind == CallKind::summary) {
    return model.provider->model_in_path ? "/" + model.id + (streamed ? ":streamRawPredict" : ":rawPredict")
                                         : std::string(paths.generation);
  }
  const std::string_view path = kind == CallKind::embedding     ? paths.embedding
                                : kind == CallKind::token_count ? paths.token_count
                                                                : paths.compaction;
  return path.empty() || model.provider->model_in_path ? std::nullopt : std::optional{std::string(path)};
}

}  // namespace tsugi::dialect
