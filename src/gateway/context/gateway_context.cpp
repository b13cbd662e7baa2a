#include "gateway/context/gateway_context.hpp"

namespace tsugi::gateway {

std::vector<const ModelSpec*> list_configured_models(const config::Settings& settings) {
  std::vector<const ModelSpec*> models;
  for (std::size_t client = 0; client < enum_count<Dialect>; ++client) {
    for (const config::ModelMap* model_map : {&settings.models, &settings.implied_models}) {
      for (const auto& [name, model] : *model_map) {
        const ModelSpec* resolved = settings.find_client_model(name, static_cast<Dialect>(client));
        models.push_back(resolved != nullptr ? resolved : &model);
      }
    }
  }
  return models;
}

}  // namespace tsugi::gateway
