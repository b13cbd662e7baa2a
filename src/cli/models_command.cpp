#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/model_cells.hpp"
#include "cli/text_table.hpp"
#include "config/catalog.hpp"
#include "config/load.hpp"
#include "config/presets.hpp"
#include "core/text.hpp"
#include "json/writer.hpp"

namespace tsugi::cli {
namespace {

/// Returns the configured models, a pool as its deployments, then the catalog models of each of `providers`.
std::vector<ModelSpec> list_models(const config::Settings& settings,
                                   const std::vector<const ProviderSpec*>& providers) {
  std::vector<ModelSpec> models;
  for (const ModelSpec* model : settings.list_model_tables()) {
    std::ranges::copy(model->get_deployments(), std::back_inserter(models));
  }
  for (const ProviderSpec* provider : providers) {
    for (const std::string_view id : config::get_catalog_ids(*provider)) {
      if (const std::string qualified_name = fmt::format("{}/{}", provider->name, id);
          !settings.models.contains(qualified_name)) {
        models.push_back(settings.make_default_model(qualified_name, id, provider));
      }
    }
  }
  return models;
}

void write_token_prices(json::Writer& writer, const TokenPrices& rates) {
  writer.add_member("input", to_dollars(rates.input))
      .add_member("output", to_dollars(rates.output))
      .add_member("cache_read", to_dollars(rates.cache_read))
      .add_member("cache_write", to_dollars(rates.cache_write))
      .add_member("cache_write_1h", to_dollars(rates.cache_write_1h));
}

std::string format_model_json(const ModelSpec& model) {
  std::string line;
  json::Writer writer(line);
  writer.begin_object().add_member("name", model.name).add_member("provider", model.provider->name);
  writer.add_member("id", model.id)
      .add_member_if("window", model.context_window)
      .add_member_if("max_output", model.max_output);
  if (const Deployment& deployment = model.deployment; !deployment.name.empty()) {
    writer.add_member("deployment", deployment.name)
        .add_member("weight", deployment.weight)
        .add_member("priority", deployment.priority);
  }
  if (model.price) {
    write_token_prices(writer.begin_object("price"), model.price->rates);
    if (const auto& tier = model.price->long_context) {
      write_token_prices(writer.begin_object("long_context").add_member("above", tier->threshold),
                         tier->rates);
      writer.end_object();
    }
    writer.end_object();
  }
  for (const auto& [key, field] : config::model_capabilities) {
    writer.add_member(key, model.*field);
  }
  writer.add_member("reasoning", name(model.reasoning)).begin_array("efforts");
  for (const Effort level : model.efforts) {
    writer.add_value(name(level));
  }
  writer.end_array().add_member("catalog_date", config::get_catalog_date()).end_object();
  return line;
}

void print_model_table(const std::vector<ModelSpec>& models) {
  using enum TextTable::Align;
  TextTable table({{"model"},
                   {"window", right},
                   {"max output", right},
                   {"price in/out", right},
                   {"dearer above", right},
                   {"images"},
                   {"reasoning"}});
  for (const ModelSpec& model : models) {
    const bool tiered = model.price && model.price->long_context;
    table.add_row({format_model_label(model.name, model.deployment.name),
                   format_tokens_cell(model.context_window), format_tokens_cell(model.max_output),
                   format_price_cell(model.price),
                   tiered ? to_string(model.price->long_context->threshold) : "-",
                   model.images ? "yes" : "no", std::string(name(model.reasoning))});
  }
  fmt::print("{}\nThe catalog is of {}. Prices are for a million tokens.\n",
             models.empty() ? "No model matches.\n" : table.str(), config::get_catalog_date());
}

}  // namespace

int run_command(const ModelsOptions& options) {
  const auto settings = options.config.empty()
                            ? std::make_shared<const config::Settings>()
                            : config::load_settings_without_secrets(options.config, config::get_process_env);
  std::vector<const ProviderSpec*> providers;
  for (const auto& [provider_name, forms] : settings->provider_variants) {
    providers.push_back(forms.front());
  }
  if (options.config.empty()) {
    for (const auto& [preset_name, preset] : config::get_presets()) {
      providers.push_back(&preset.provider);
    }
  }
  std::vector<ModelSpec> models = list_models(*settings, providers);
  std::erase_if(models, [filter = to_lower(options.filter)](const ModelSpec& model) {
    return !contains(to_lower(model.name), filter) && !contains(to_lower(model.id), filter) &&
           !contains(to_lower(model.deployment.name), filter);
  });
  if (!options.json) {
    print_model_table(models);
    return exit_ok;
  }
  for (const ModelSpec& model : models) {
    fmt::print("{}\n", escape_for_terminal(format_model_json(model)));
  }
  return exit_ok;
}

}  // namespace tsugi::cli
