#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "config/error.hpp"
#include "core/enum_names.hpp"
#include "core/units.hpp"

namespace tsugi::config {

/// A validating view of one table of a `TomlFile`, which must outlive it. A getter returns nullopt if the key
/// is absent or invalid, and records an error for the latter, so that one run reports all errors. Keys that
/// are never read are errors too.
class Table {
 public:
  struct State;
  explicit Table(State& state) : state_(&state) {}

  /// False if the file has no such table; it then reads as empty.
  bool exists() const;
  bool has(std::string_view key) const;
  /// For keys that accept more than one type.
  bool has_list(std::string_view key) const;
  /// In the order of the file.
  std::vector<std::string> get_keys() const;

  std::optional<std::string> get_string(std::string_view key) const;
  std::optional<std::vector<std::string>> get_strings(std::string_view key) const;
  std::optional<bool> get_bool(std::string_view key) const;
  std::optional<std::int64_t> get_int64(std::string_view key, std::int64_t min, std::int64_t max) const;
  std::optional<int> get_int(std::string_view key, int min, int max) const;
  /// An integer or a decimal.
  std::optional<double> get_number(std::string_view key, double min, double max) const;
  std::optional<Money> get_dollars(std::string_view key, double max = 1'000'000) const;
  std::optional<Tokens> get_tokens(std::string_view key, Tokens min = Tokens{1}) const;
  std::optional<Duration> get_duration(std::string_view key, Duration min = Duration{1}) const;

  /// One of the enum's names.
  template <NamedEnum Enum>
  std::optional<Enum> get_enum(std::string_view key) const {
    const auto text = get_string(key);
    return text && check_one_of(key, *text, get_names(Enum{})) ? from_name<Enum>(*text) : std::nullopt;
  }
  /// A list of the enum's names.
  template <NamedEnum Enum>
  std::optional<std::vector<Enum>> get_enums(std::string_view key) const {
    const auto names = get_strings(key);
    if (!names) {
      return std::nullopt;
    }
    std::vector<Enum> values;
    for (const std::string& text : *names) {
      if (check_one_of(key, text, get_names(Enum{}))) {
        values.push_back(*from_name<Enum>(text));
      }
    }
    return values;
  }

  Table get_table(std::string_view key) const;
  /// The tables written as `[[key]]`.
  std::vector<Table> get_tables(std::string_view key) const;
  /// The tables written as `[key.NAME]`, in the order of the file.
  std::vector<std::pair<std::string, Table>> get_named_tables(std::string_view key) const;

  /// Records an error if `key` is absent. Chains: `table.require("id").get_string("id")`.
  const Table& require(std::string_view key) const;
  /// Records an error that suggests the nearest name, and returns false, unless `text` is in `names`.
  bool check_one_of(std::string_view key, std::string_view text,
                    std::span<const std::string_view> names) const;
  /// Records "path.key: message" at the key's line, or at the table's if the key is absent.
  void add_error(std::string_view key, std::string_view message) const;

 private:
  State* state_;
};

/// Sets `field` only if `value` is present.
template <class Field, class Value>
void assign(Field& field, std::optional<Value> value) {
  if constexpr (std::is_same_v<Field, std::optional<Value>>) {
    if (value) {
      field = std::move(value);
    }
  } else if (value) {
    field = std::move(*value);
  }
}

/// Parsed TOML, and the errors found while reading it.
class TomlFile {
 public:
  /// `name` prefixes each error. Throws `SettingsError` if `text` is not TOML.
  TomlFile(std::string_view text, std::string name);
  TomlFile(const TomlFile&) = delete;
  TomlFile& operator=(const TomlFile&) = delete;
  ~TomlFile();

  Table get_root();
  /// Call after reading. Throws `SettingsError` if there was any error or unknown key.
  void finish();

  struct State;

 private:
  std::unique_ptr<State> state_;
};

/// Reads an entire settings or scenario file. Throws `SettingsError` with the cause.
std::string read_text_file(const std::filesystem::path& path);

}  // namespace tsugi::config
