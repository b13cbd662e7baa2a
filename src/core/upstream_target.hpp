#pragma once

#include <cstddef>

#include "core/model.hpp"

namespace tsugi {

/// The model and API key of one attempt.
struct UpstreamTarget {
  const ModelSpec* model = nullptr;
  /// Index into the provider's `keys`; 0 if it has none.
  std::size_t key_index = 0;

  bool operator==(const UpstreamTarget&) const = default;
};

}  // namespace tsugi
