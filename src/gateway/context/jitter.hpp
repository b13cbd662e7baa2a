#pragma once

#include <random>

namespace tsugi::gateway {

/// Returns a uniform random value in [0, 1).
inline double draw_jitter() {
  thread_local std::minstd_rand engine{std::random_device{}()};
  return std::uniform_real_distribution{}(engine);
}

}  // namespace tsugi::gateway
