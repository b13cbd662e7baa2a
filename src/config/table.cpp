#include "config/table.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <deque>
#include <fstream>
#include <map>
#include <set>
#include <system_error>

#include <fmt/format.h>
#include <toml++/toml.h>

#include "config/suggest.hpp"

namespace tsugi::config {

struct Table::State {
  TomlFile::State* file = nullptr;
  /// Null if the file has no such table.
  const toml::table* table = nullptr;
  /// "models.terra." or, for the root, empty.
  std::string prefix;
  std::size_t line = 0;
  bool is_user_named = false;
  std::set<std::string, std::less<>> known_keys;

  const toml::node* find(std::string_view key) {
    known_keys.emplace(key);
    return table != nullptr ? table->get(key) : nullptr;
  }
  State& get_child(std::string_view key, const toml::table* content);
};

struct TomlFile::State {
  std::string name;
  toml::table root;
  std::deque<Table::State> tables;
  /// A table that is opened twice shares one set of known keys.
  std::map<const toml::table*, Table::State*> open_tables;
  std::multimap<std::size_t, std::string> errors;
};

Table::State& Table::State::get_child(std::string_view key, const toml::table* content) {
  if (const auto match = file->open_tables.find(content); match != file->open_tables.end()) {
    return *match->second;
  }
  State& state = file->tables.emplace_back(State{.file = file,
                                                 .table = content,
                                                 .prefix = fmt::format("{}{}.", prefix, key),
                                                 .line = content ? content->source().begin.line : line});
  if (content != nullptr) {
    file->open_tables.emplace(content, &state);
  }
  return state;
}

namespace {

constexpr std::size_t max_text_file_bytes = std::size_t{16} << 20U;

std::string format_located_error(std::string_view file, std::size_t line, std::string_view message) {
  return line == 0 ? fmt::format("{}: {}", file, message) : fmt::format("{}:{}: {}", file, line, message);
}

/// Returns `convert` applied to the value of `key`. If that fails, records the error "must be `expected`".
template <class Convert>
auto read_value(Table::State& state, std::string_view key, std::string_view expected, Convert convert) {
  const toml::node* node = state.find(key);
  decltype(convert(*node)) value{};
  if (node != nullptr) {
    value = convert(*node);
    if (!value) {
      Table(state).add_error(key, fmt::format("must be {}", expected));
    }
  }
  return value;
}

template <class Number>
std::optional<Number> filter_range(std::optional<Number> value, Number min, Number max) {
  return value && *value >= min && *value <= max ? value : std::nullopt;
}

const toml::array* get_typed_array(const toml::node& node, toml::node_type type) {
  const toml::array* array = node.as_array();
  return array != nullptr && (array->empty() || array->is_homogeneous(type)) ? array : nullptr;
}

void report_unknown_keys(Table::State& state) {
  const std::vector<std::string_view> known_keys(state.known_keys.begin(), state.known_keys.end());
  for (const auto& [key, node] : *state.table) {
    if (state.known_keys.contains(key.str())) {
      continue;
    }
    std::string hint = format_suggestion(key.str(), known_keys);
    if (state.is_user_named && node.is_table() && !hint.ends_with('?')) {
      hint = "; a name with a dot in it needs quotes, as in [models.\"gpt-4.1\"]";
    }
    state.file->errors.emplace(key.source().begin.line,
                               fmt::format("{}{}: unknown key{}", state.prefix, key.str(), hint));
  }
}

}  // namespace

bool Table::exists() const {
  return state_->table != nullptr;
}

bool Table::has(std::string_view key) const {
  return state_->find(key) != nullptr;
}

bool Table::has_list(std::string_view key) const {
  return has(key) && state_->find(key)->is_array();
}

std::vector<std::string> Table::get_keys() const {
  std::multimap<toml::source_position, std::string_view> by_position;
  if (exists()) {
    for (const auto& [key, node] : *state_->table) {
      by_position.emplace(key.source().begin, key.str());
    }
  }
  std::vector<std::string> names;
  names.reserve(by_position.size());
  for (const auto& [position, key] : by_position) {
    names.emplace_back(key);
  }
  return names;
}

std::optional<std::string> Table::get_string(std::string_view key) const {
  return read_value(*state_, key, "a string",
                    [](const toml::node& node) { return node.value_exact<std::string>(); });
}

std::optional<std::vector<std::string>> Table::get_strings(std::string_view key) const {
  const toml::array* array = read_value(*state_, key, "a list of strings", [](const toml::node& node) {
    return get_typed_array(node, toml::node_type::string);
  });
  if (array == nullptr) {
    return std::nullopt;
  }
  std::vector<std::string> texts;
  for (const toml::node& element : *array) {
    texts.push_back(element.as_string()->get());
  }
  return texts;
}

std::optional<bool> Table::get_bool(std::string_view key) const {
  return read_value(*state_, key, "true or false",
                    [](const toml::node& node) { return node.value_exact<bool>(); });
}

std::optional<std::int64_t> Table::get_int64(std::string_view key, std::int64_t min, std::int64_t max) const {
  return read_value(
      *state_, key, fmt::format("an integer from {} to {}", min, max),
      [&](const toml::node& node) { return filter_range(node.value_exact<std::int64_t>(), min, max); });
}

std::optional<int> Table::get_int(std::string_view key, int min, int max) const {
  const auto value = get_int64(key, min, max);
  return value ? std::optional{static_cast<int>(*value)} : std::nullopt;
}

std::optional<double> Table::get_number(std::string_view key, double min, double max) const {
  return read_value(*state_, key, fmt::format("a number from {} to {}", min, max),
                    [&](const toml::node& node) { return filter_range(node.value<double>(), min, max); });
}

std::optional<Money> Table::get_dollars(std::string_view key, double max) const {
  const auto amount = get_number(key, 0, max);
  return amount ? std::optional{from_dollars(*amount)} : std::nullopt;
}

std::optional<Tokens> Table::get_tokens(std::string_view key, Tokens min) const {
  const auto value = get_int64(key, min.count(), max_token_count.count());
  return value ? std::optional{Tokens{*value}} : std::nullopt;
}

std::optional<Duration> Table::get_duration(std::string_view key, Duration min) const {
  // Much longer durations would overflow a nanosecond clock.
  constexpr Duration max = std::chrono::hours{24 * 365};
  const std::string expected = fmt::format(
      R"(a duration from {} to {}, such as "250ms", "30s", "9m" or "1h")", to_string(min), to_string(max));
  return read_value(*state_, key, expected, [&](const toml::node& node) {
    return filter_range(parse_duration(node.value_exact<std::string>().value_or("")), min, max);
  });
}

Table Table::get_table(std::string_view key) const {
  return Table(state_->get_child(
      key, read_value(*state_, key, "a table", [](const toml::node& node) { return node.as_table(); })));
}

std::vector<Table> Table::get_tables(std::string_view key) const {
  const toml::array* array =
      read_value(*state_, key, fmt::format("a list of tables, each headed [[{}{}]]", state_->prefix, key),
                 [](const toml::node& node) { return get_typed_array(node, toml::node_type::table); });
  std::vector<Table> list;
  if (array != nullptr) {
    for (const toml::node& element : *array) {
      list.emplace_back(state_->get_child(key, element.as_table()));
    }
  }
  return list;
}

std::vector<std::pair<std::string, Table>> Table::get_named_tables(std::string_view key) const {
  const Table parent = get_table(key);
  std::vector<std::pair<std::string, Table>> list;
  for (const std::string& name : parent.get_keys()) {
    if (const Table entry = parent.get_table(name); entry.exists()) {
      entry.state_->is_user_named = true;
      list.emplace_back(name, entry);
    }
  }
  return list;
}

const Table& Table::require(std::string_view key) const {
  if (!has(key)) {
    add_error(key, "is required");
  }
  return *this;
}

bool Table::check_one_of(std::string_view key, std::string_view text,
                         std::span<const std::string_view> names) const {
  const bool is_listed = std::ranges::find(names, text) != names.end();
  if (!is_listed) {
    add_error(key, fmt::format("\"{}\" is unknown{}", text, format_suggestion(text, names)));
  }
  return is_listed;
}

void Table::add_error(std::string_view key, std::string_view message) const {
  const toml::node* node = state_->find(key);
  const std::size_t line = node != nullptr ? node->source().begin.line : state_->line;
  std::string error = fmt::format("{}{}: {}", state_->prefix, key, message);
  // A model's table is validated once for each of its deployments.
  const auto [first, last] = state_->file->errors.equal_range(line);
  if (std::none_of(first, last, [&](const auto& entry) { return entry.second == error; })) {
    state_->file->errors.emplace(line, std::move(error));
  }
}

TomlFile::TomlFile(std::string_view text, std::string name) : state_(std::make_unique<State>()) {
  state_->name = std::move(name);
  try {
    state_->root = toml::parse(text);
  } catch (const toml::parse_error& error) {
    throw SettingsError(format_located_error(state_->name, error.source().begin.line, error.description()));
  }
  state_->tables.push_back({.file = state_.get(), .table = &state_->root});
}

TomlFile::~TomlFile() = default;

Table TomlFile::get_root() {
  return Table(state_->tables.front());
}

void TomlFile::finish() {
  for (Table::State& table : state_->tables) {
    if (table.table != nullptr) {
      report_unknown_keys(table);
    }
  }
  std::string report;
  for (const auto& [line, message] : state_->errors) {
    report.append(report.empty() ? "" : "\n").append(format_located_error(state_->name, line, message));
  }
  if (!report.empty()) {
    throw SettingsError(report);
  }
}

std::string read_text_file(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  std::array<char, 16384> block{};
  while (file && text.size() <= max_text_file_bytes) {
    file.read(block.data(), block.size());
    text.append(block.data(), file.gcount());
  }
  if (text.size() > max_text_file_bytes) {
    throw SettingsError(fmt::format("{}: is larger than {} MiB", path.string(), max_text_file_bytes >> 20U));
  }
  if (!file.eof()) {
    throw SettingsError(
        fmt::format("{}: cannot be read: {}", path.string(), std::generic_category().message(errno)));
  }
  return text;
}

}  // namespace tsugi::config
