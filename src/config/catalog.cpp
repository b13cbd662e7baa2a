#include "config/catalog.hpp"

#include <algorithm>
#include <cctype>

#include "config/presets.hpp"
#include "core/text.hpp"

namespace tsugi::config {
namespace {

/// In the order written by data/generate_catalog.py.
enum class Column : std::uint8_t {
  id,
  context_window,
  max_output,
  images,
  reasoning,
  efforts,
  rates,
  threshold,
  long_rates
};

/// The catalogs searched for a provider that has no preset.
constexpr auto first_party_presets =
    make_names("openai", "anthropic", "gemini", "xai", "deepseek", "mistral");
constexpr std::size_t max_catalog_id_length = 256;

std::string_view get_catalog_rows(const Preset* preset) {
  return preset == nullptr ? std::string_view{} : get_data_file(preset->catalog + ".tsv");
}

std::string_view get_row_id(std::string_view row) {
  return row.substr(0, row.find('\t'));
}

/// Binary search over the sorted text, so that the catalog is never fully parsed or indexed.
std::string_view find_exact_row(std::string_view rows, std::string_view id) {
  while (!rows.empty()) {
    const std::size_t end = rows.find('\n', rows.size() / 2);
    const std::size_t start = rows.rfind('\n', end - 1) + 1;
    const std::string_view row = rows.substr(start, end - start);
    if (get_row_id(row) == id) {
      return row;
    }
    rows = id < get_row_id(row) ? rows.substr(0, start) : rows.substr(end + 1);
  }
  return {};
}

std::string_view find_row(std::string_view rows, std::string_view id) {
  const std::string_view row = find_exact_row(rows, id);
  return row.empty() && remove_snapshot_date(id) != id ? find_exact_row(rows, remove_snapshot_date(id)) : row;
}

std::string_view find_first_party_row(std::string_view id) {
  for (const std::string_view vendor : first_party_presets) {
    if (const std::string_view row = find_row(get_catalog_rows(find_preset(vendor)), id); !row.empty()) {
      return row;
    }
  }
  return {};
}

std::optional<TokenPrices> parse_prices(std::string_view cell) {
  const auto amounts = split(cell, ',');
  if (amounts.size() != 4) {
    return std::nullopt;
  }
  const auto get_price = [&](std::size_t index) { return Money{parse_integer(amounts[index]).value_or(0)}; };
  return TokenPrices{.input = get_price(0),
                     .output = get_price(1),
                     .cache_read = get_price(2),
                     .cache_write = get_price(3),
                     .cache_write_1h = get_price(0) * 2};
}

void apply_row(std::string_view row, ModelSpec& model) {
  const auto cells = split(row, '\t');
  const auto get_cell = [&](Column column) { return cells.at(static_cast<std::size_t>(column)); };
  const auto get_tokens = [&](Column column) { return Tokens{parse_integer(get_cell(column)).value_or(0)}; };
  model.context_window = get_tokens(Column::context_window);
  model.max_output = get_tokens(Column::max_output);
  // A document's pages are read as images.
  model.images = model.documents = get_cell(Column::images) == "images";
  assign(model.reasoning, from_name<Reasoning>(get_cell(Column::reasoning)));
  for (const std::string_view effort_name : split(get_cell(Column::efforts), ',')) {
    if (const auto level = from_name<Effort>(effort_name)) {
      model.efforts.push_back(*level);
    }
  }
  // A keyless server is not the vendor, so the vendor's prices do not apply.
  if (const auto rates = parse_prices(get_cell(Column::rates)); rates && !model.provider->keyless) {
    model.price = Price{.rates = *rates};
    if (const auto long_rates = parse_prices(get_cell(Column::long_rates))) {
      model.price->long_context =
          Price::LongContext{.threshold = get_tokens(Column::threshold), .rates = *long_rates};
    }
  }
}

/// Converts "a/b.1" to "-a-b-1-", so that a substring search matches only complete words.
std::string normalize_id(std::string_view id) {
  std::string normalized_id = '-' + std::string(id) + '-';
  std::ranges::replace_if(normalized_id, [](unsigned char c) { return std::isalnum(c) == 0; }, '-');
  return normalized_id;
}

struct Quirk {
  std::vector<std::string> id_patterns;
  ModelTraits traits;
};

std::vector<Quirk> read_quirks() {
  TomlFile file(get_data_file("quirks.toml"), "quirks.toml");
  std::vector<Quirk> quirks;
  for (const Table& table : file.get_root().get_tables("quirk")) {
    Quirk& quirk = quirks.emplace_back(Quirk{.traits = ModelTraits(table)});
    assign(quirk.id_patterns, table.require("ids").get_strings("ids"));
    std::ranges::transform(quirk.id_patterns, quirk.id_patterns.begin(), normalize_id);
  }
  file.finish();
  return quirks;
}

void apply_quirks(ModelSpec& model) {
  static const std::vector<Quirk> quirks = read_quirks();
  const std::string normalized_id = normalize_id(model.id);
  for (const Quirk& quirk : quirks) {
    if (std::ranges::any_of(quirk.id_patterns,
                            [&](const std::string& part) { return contains(normalized_id, part); })) {
      quirk.traits.apply_to(model);
    }
  }
}

}  // namespace

std::string_view remove_snapshot_date(std::string_view id) {
  const auto matches_date_character = [](char expected, char c) {
    return expected == '#' ? c >= '0' && c <= '9' : c == expected;
  };
  for (const std::string_view date : {"-20##-##-##", "-20######", "@20######"}) {
    if (id.size() > date.size() &&
        std::ranges::equal(date, id.substr(id.size() - date.size()), matches_date_character)) {
      return id.substr(0, id.size() - date.size());
    }
  }
  return id;
}

std::string_view get_catalog_date() {
  return trim(get_data_file("date.txt"));
}

std::vector<std::string_view> get_catalog_ids(const ProviderSpec& provider) {
  std::vector<std::string_view> ids = split(get_catalog_rows(find_preset(provider.preset)), '\n');
  std::ranges::transform(ids, ids.begin(), get_row_id);
  return ids;
}

bool is_in_catalog(const ProviderSpec& provider, std::string_view id) {
  return !find_row(get_catalog_rows(find_preset(provider.preset)), id).empty();
}

void fill_from_catalog(ModelSpec& model) {
  const Preset* preset = find_preset(model.provider->preset);
  if (model.id.size() <= max_catalog_id_length && (preset == nullptr || !preset->catalog.empty())) {
    const std::string_view row =
        preset != nullptr ? find_row(get_catalog_rows(preset), model.id) : find_first_party_row(model.id);
    if (!row.empty()) {
      apply_row(row, model);
    }
    apply_quirks(model);
  }
  if (preset != nullptr) {
    preset->models.apply_to(model);
  } else if (model.provider->endpoint.origin.host == "api.openai.com") {
    // OpenAI's reasoning models reject `max_tokens`.
    model.max_tokens_field = MaxTokensField::max_completion_tokens;
  }
}

}  // namespace tsugi::config
