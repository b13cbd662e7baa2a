#pragma once

#include <cstdint>

namespace tsugi::store {

struct SpendStopState {
  bool stopped = false;
  /// Increases with every change, even when the store's file is replaced.
  std::int64_t version = 0;
};

}  // namespace tsugi::store
