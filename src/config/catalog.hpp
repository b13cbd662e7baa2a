#pragma once

#include <string_view>
#include <vector>

#include "core/model.hpp"

namespace tsugi::config {

/// The date on which the catalog was generated, such as "2026-12-21".
std::string_view get_catalog_date();

/// The model ids of the provider's preset; empty if it has no preset.
std::vector<std::string_view> get_catalog_ids(const ProviderSpec& provider);
bool is_in_catalog(const ProviderSpec& provider, std::string_view id);

/// Returns `id` without the date of a snapshot.
std::string_view remove_snapshot_date(std::string_view id);

/// Applies the catalog, quirk and preset data for `model.id` at `model.provider`.
void fill_from_catalog(ModelSpec& model);

}  // namespace tsugi::config
