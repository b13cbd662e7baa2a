#include "gateway/routes/model_list.hpp"

#include <algorithm>

#include <boost/url/decode_view.hpp>

#include "config/wildcard.hpp"
#include "gateway/downstream/local_responses.hpp"
#include "gateway/upstream/forward.hpp"
#include "json/writer.hpp"

namespace tsugi::gateway {
namespace {

/// Has the fields of both vendors' lists, so that either SDK can read it.
void write_model(json::Writer& writer, const ModelSpec& model) {
  writer.begin_object()
      .add_member("id", model.name)
      .add_member("object", "model")
      .add_member("type", "model")
      .add_member("display_name", model.name)
      .add_member("created", 0)
      .add_member("created_at", "1970-01-01T00:00:00Z")
      .add_member("owned_by", model.provider->name)
      .add_member_if("max_input_tokens", model.context_window)
      .add_member_if("max_tokens", model.max_output)
      .end_object();
}

std::vector<ModelSpec> list_visible_models(const config::Settings& settings, const config::ClientKey* key,
                                           Dialect client) {
  std::vector<ModelSpec> models;
  const auto& opening = settings.opening;
  for (const auto& [name, model] : settings.models) {
    const bool hidden = opening && !opening->expose_model_name && opening->model->name == name;
    if (!hidden && (key == nullptr || key->allows(model))) {
      models.push_back(model);
    }
  }
  if (key != nullptr && key->models) {
    for (const std::string& name : *key->models) {
      if (auto model = settings.make_unlisted_model(name, client); model && !config::has_wildcard(name)) {
        models.push_back(std::move(*model));
      }
    }
  }
  return models;
}

/// Also finds a name that is not enumerable, because only a pattern of `[models]` or of `key` matches it.
std::optional<ModelSpec> find_visible_model(const config::Settings& settings, const config::ClientKey* key,
                                            Dialect client, const std::string& name) {
  const std::vector<ModelSpec> models = list_visible_models(settings, key, client);
  if (const auto listed = std::ranges::find(models, name, &ModelSpec::name); listed != models.end()) {
    return *listed;
  }
  auto model = config::has_wildcard(name) ? std::nullopt : settings.make_unlisted_model(name, client);
  const bool is_visible =
      model && (key != nullptr && key->models ? key->allows(*model)
                                              : settings.find_qualifying_provider(name) == nullptr);
  return is_visible ? model : std::nullopt;
}

}  // namespace

net::Task<> serve_models(const config::Settings& settings, const Identity& identity,
                         const dialect::DialectCodec& codec, std::string_view path, net::Exchange& exchange) {
  constexpr std::string_view model_prefix = "/models/";
  const bool restricted = identity.key != nullptr && identity.key->models;
  if (const auto placeholder_model = settings.make_unlisted_model("any", codec.dialect);
      placeholder_model && !restricted && !settings.has_models()) {
    co_await forward_request({.model = &*placeholder_model}, identity, codec,
                             std::string(codec.paths.version_prefix).append(path), exchange);
    co_return;
  }
  std::string body;
  json::Writer writer(body);
  if (path.starts_with(model_prefix)) {
    const auto encoded = boost::urls::make_pct_string_view(path.substr(model_prefix.size()));
    const auto model =
        encoded ? find_visible_model(settings, identity.key, codec.dialect, encoded->decode()) : std::nullopt;
    if (!model) {
      send_error(exchange, codec,
                 {.status = 404, .code = "model_not_found", .message = "This gateway has no such model."});
      co_return;
    }
    write_model(writer, *model);
  } else {
    writer.begin_object().add_member("object", "list").begin_array("data");
    for (const ModelSpec& model : list_visible_models(settings, identity.key, codec.dialect)) {
      write_model(writer, model);
    }
    writer.end_array()
        .add_member("has_more", false)
        .add_member("first_id", nullptr)
        .add_member("last_id", nullptr);
    writer.end_object();
  }
  respond_json(exchange, body);
}

}  // namespace tsugi::gateway
